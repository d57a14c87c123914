"""A buffer in files."""
