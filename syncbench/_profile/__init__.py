"""Running an unmodified program, and making a run of what its processes recorded."""
