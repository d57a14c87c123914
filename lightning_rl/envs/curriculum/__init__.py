"""Changing the training environments while they run."""
