"""The `lightning-rl` program: one file a command, and the reading of configs."""
