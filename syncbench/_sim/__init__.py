"""The simulated GPU: real values on the CPU, and CUDA's rules for when the host waits."""
