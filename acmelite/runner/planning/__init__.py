"""Where a run's work goes, and whether it fits. None of it changes the result."""
