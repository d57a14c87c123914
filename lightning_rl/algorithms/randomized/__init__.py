"""The algorithms that explore by randomised value functions."""
