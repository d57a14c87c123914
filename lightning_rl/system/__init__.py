"""Files, memory, text and devices. Nothing here knows of reinforcement learning."""
