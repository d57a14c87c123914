"""From settings to an environment, and a first look at it."""
