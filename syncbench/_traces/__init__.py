"""Readers for saved Kineto and Nsight Systems traces."""
