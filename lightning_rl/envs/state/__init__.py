"""What an environment's state is made of, and how each part is saved."""
