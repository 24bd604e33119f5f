"""Decides when a job that could have a slot may start: rates, holds and an adaptive limit."""
