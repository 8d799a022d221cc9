"""An agent that a loop of the user's own steps through one environment, as in Acme."""
