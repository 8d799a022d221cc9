"""Starts many runs as one program."""
