"""The seeded fault run. docs/internals/benchmarks/fault-runs.md describes it, and `make chaos` starts it."""
