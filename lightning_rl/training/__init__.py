"""The loop that every algorithm runs in. Nothing here knows an algorithm by name."""
