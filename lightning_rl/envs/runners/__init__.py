"""Stepping environments in this process."""
