"""Checking settings, recording them, and the code that they may name."""
