"""Environments of several agents: PettingZoo's, as tables that every runner can step."""
