"""Watches nodes, names slow ones, and replaces or ends those that fail."""
