"""What is particular to one simulator or game."""
