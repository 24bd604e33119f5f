"""Times cuepool beside its peers. Run with `python -m benchmarks [suite ...]`."""
