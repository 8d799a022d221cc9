"""Each module is a command: `python -m benchmarks.<name>`. docs/speed.md has their figures."""
