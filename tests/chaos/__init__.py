"""The seeded fault run. docs/faults.md describes it, and `make chaos` starts it."""
