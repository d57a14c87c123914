"""Encoders and heads, chosen from the spaces."""
