"""The backend for a real GPU."""
