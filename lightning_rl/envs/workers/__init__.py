"""Stepping environments in other processes."""
