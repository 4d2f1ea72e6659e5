"""Running cases: their variants, their checks and their timing."""
