"""Fair timing on a GPU."""
