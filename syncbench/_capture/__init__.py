"""Watching a running program: backends, sites, steps and child processes.

This package runs inside the profiled program, whose environment may hold nothing of ours. So it
imports only the standard library, torch, and those of our modules that do the same.
"""
