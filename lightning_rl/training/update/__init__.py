"""From losses to new weights."""

from lightning_rl.moved import forwarding

__getattr__ = forwarding(__name__)
