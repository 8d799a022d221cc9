"""Reads runs: their scores, curves and statistics."""
