"""The scheduler and the life of one job. Knows nothing of pools, collections or streams."""
