"""What is done with runs: evaluation, sweeps and reports."""
