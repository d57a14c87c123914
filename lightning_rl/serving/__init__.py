"""A trained policy, away from its run."""
