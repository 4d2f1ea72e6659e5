"""Measuring a program's steps on a real GPU."""
