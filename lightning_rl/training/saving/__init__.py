"""The run's folder, its checkpoints and its records."""
