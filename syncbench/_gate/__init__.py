"""Baselines, and the check of a result against one."""
