"""myops.define: from a Python function to a compiled operator."""
