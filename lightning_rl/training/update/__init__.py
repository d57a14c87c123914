"""From losses to new weights."""
