"""Stepping the environments, and what each rank keeps of that."""
