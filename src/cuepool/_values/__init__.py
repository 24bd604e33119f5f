"""Plain data and validation. Imports nothing from the rest of cuepool."""
