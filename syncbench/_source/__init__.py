"""The program's source code: sites from stacks, and the statements and loops around them."""
