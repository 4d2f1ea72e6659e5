"""Finding a program's loops, and counting their passes."""
