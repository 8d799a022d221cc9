"""What a run measures, and how it tells the user and the logs."""
