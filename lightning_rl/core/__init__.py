"""Spaces, actions, trees of arrays and errors: what every other folder speaks in."""
