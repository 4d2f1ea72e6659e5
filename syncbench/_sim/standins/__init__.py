"""What takes the place of the parts of torch that need a real GPU."""
