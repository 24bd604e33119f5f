"""Seeing a run: the progress bar, the timeline and OpenTelemetry."""
