"""Steps of any shape, kept as rows of bytes."""
