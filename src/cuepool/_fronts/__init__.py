"""The task pool, and the feeder and call lifetime that it shares with streams."""
