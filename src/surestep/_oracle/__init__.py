"""`minimize` and `solve_vi`: one driver for every method, and one result."""
