"""`python -m benchmarks` runs them all, and `python -m benchmarks.<name>` runs one."""
