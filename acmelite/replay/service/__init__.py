"""The parts of `replay.Server` and `replay.Client`. A run uses none of them."""
