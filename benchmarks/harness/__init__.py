"""What the benchmarks share: a broker, a workload, a checking receiver and a report."""
