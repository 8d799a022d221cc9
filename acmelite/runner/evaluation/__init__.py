"""Playing whole episodes, during a run and with a saved policy."""
