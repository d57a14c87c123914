"""Checking settings, recording them, and the code that they may name."""

from lightning_rl.moved import forwarding

__getattr__ = forwarding(__name__)
