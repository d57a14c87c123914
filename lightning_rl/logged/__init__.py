"""Logged steps: reading, checking and writing them. See docs/logged-data.md for the format."""
