"""Several agents: who plays each seat, and how their turns become steps and scores."""
