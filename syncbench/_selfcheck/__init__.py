"""Comparing the simulator with a real GPU."""
