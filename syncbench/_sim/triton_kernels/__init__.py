"""Triton kernels, which run in Triton's own interpreter on the memory of the simulated GPU.

Only `launching` may be imported where Triton is not installed.
"""
