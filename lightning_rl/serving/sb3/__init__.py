"""Models of Stable-Baselines3, as our policies."""
