"""myops.derivatives: it records what f does to the points, and carries rows through that record."""
