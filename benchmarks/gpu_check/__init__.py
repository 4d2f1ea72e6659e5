"""Checks syncbench on a real GPU within 10 minutes, with no network: python -m benchmarks.gpu_check"""
