"""Finding a program's training steps."""
