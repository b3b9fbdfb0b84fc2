"""Finds pointwise code in a model, and runs it as formulas: `convert` and the Dynamo backend."""
