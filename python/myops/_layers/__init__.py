"""Forms that take any operator: each is a function of it, and a module around its module."""
