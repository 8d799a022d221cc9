"""Draws runs as one HTML file."""
