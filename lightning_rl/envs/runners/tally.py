"""The running sums of a batch of episodes."""

from typing import Any

import numpy as np

from lightning_rl.envs.records import Episode, weigh


class Tally:
    """Holds each row's rewards [N] or [N, objectives], its length, and its details by name."""

    def __init__(self, size: int, reward_weights: list[float] | None) -> None:
        self._weights = reward_weights
        self._rewards: np.ndarray = np.zeros(size)
        self._lengths = np.zeros(size, np.int64)
        # The values [N], and which rows have reported one in this episode.
        self._details: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add_step(self, reward: np.ndarray, rows: np.ndarray) -> None:
        if reward.shape != self._rewards.shape:  # The first reward shows that it is a vector.
            self._rewards = np.zeros(reward.shape)
        self._rewards += reward
        self._lengths += rows

    def add_detail(self, name: str, numbers: np.ndarray, rows: np.ndarray, *, sums: bool) -> None:
        """Add `numbers` to the detail `name` of `rows`, or put them in its place."""
        if name not in self._details:
            self._details[name] = np.zeros(len(rows)), np.zeros(len(rows), bool)
        values, known = self._details[name]
        np.copyto(values, values + numbers if sums else numbers, where=rows)
        known |= rows

    def episodes(self, rows: Any, *, finished: bool) -> list[Episode]:
        rewards, lengths = self._rewards[rows], self._lengths[rows].tolist()
        totals = weigh(rewards.reshape(len(rewards), -1), self._weights).tolist()
        objectives = map(tuple, rewards.tolist()) if rewards.ndim > 1 else [()] * len(totals)
        episodes = [
            Episode(*x, finished, {}) for x in zip(totals, lengths, objectives, strict=True)
        ]
        for name, (values, known) in self._details.items():
            for episode, value, has in zip(episodes, values[rows], known[rows], strict=True):
                if has:
                    episode.details[name] = float(value)
        return episodes

    def clear(self, rows: Any) -> None:
        self._rewards[rows] = self._lengths[rows] = 0
        for values, known in self._details.values():
            values[rows] = known[rows] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rewards": self._rewards, "lengths": self._lengths, "details": self._details}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rewards, self._lengths = state["rewards"], state["lengths"]
        self._details = state["details"]
