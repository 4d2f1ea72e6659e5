"""What every source emits (events), what is kept of it (the result), and the fold between the two."""
