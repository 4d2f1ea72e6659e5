"""Judging whether two runs of a program gave the same results."""
