"""`myops.laplacian`, which carries derivatives forward through a model beside its values."""
