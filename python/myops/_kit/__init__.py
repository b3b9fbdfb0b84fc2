"""myops.define: from a Python function to an operator."""
