"""Watching a running program: backends, sites, steps and child processes.

This package runs inside the profiled program, whose environment may hold nothing of ours. So it
imports only the standard library, torch, the simulator and `_record.events`.
"""
