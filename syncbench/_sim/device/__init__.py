"""The state of the simulated GPU, and where each tensor is."""
