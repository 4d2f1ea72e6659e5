"""The means by which our code gets into a running program, and out of it again."""
