"""The upper layer: the program's own calls."""
