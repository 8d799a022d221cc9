"""Runs an experiment. Only this package knows agents, replay and processes together."""
