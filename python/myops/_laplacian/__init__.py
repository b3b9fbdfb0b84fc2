"""myops.laplacian."""
