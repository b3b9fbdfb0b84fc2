"""Everything in Python that relies on torch's private interfaces.

A name that has moved costs one feature and one warning, and never breaks a model without myops.
"""
