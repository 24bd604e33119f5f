"""Streams and pipelines: chains of stages over the feeder that the pool uses."""
