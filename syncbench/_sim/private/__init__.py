"""The simulator's hold on torch's private API."""
