"""Small decision problems whose best policy is known exactly, and what a config learns on them."""

import tempfile
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import pytorch_lightning as pl
import yaml
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import lightning_rl as rl
from benchmarks.hard_tasks import as_columns
from lightning_rl.cli.configs import find_config
from lightning_rl.training.trainer import quiet_lightning

CONTINUOUS = ("sac", "td3", "tqc", "flash_sac")
OFFLINE = ("iql", "bc")
# With continuous actions, each entry pulls towards one of the table's actions, by a softmax.
_SHARPNESS = 5.0
_TIME_LIMIT = 50


@dataclass(frozen=True)
class MDP:
    """Moving to state S ends an episode.

    Attributes:
        start: [S] the chances of the first state.
        moves: [S, A, S + 1] those of the next.
        usual, rare: [S, A] rewards. The rare one is paid with `chance` [S, A].
    """

    start: np.ndarray
    moves: np.ndarray
    usual: np.ndarray
    rare: np.ndarray
    chance: np.ndarray

    def in_units(self, unit: float = 1.0, offset: float = 0.0) -> "MDP":
        return replace(self, usual=(self.usual + offset) * unit, rare=(self.rare + offset) * unit)

    @property
    def rewards(self) -> np.ndarray:
        return self.usual + self.chance * (self.rare - self.usual)

    def best_q(self, gamma: float) -> np.ndarray:
        """Value iteration."""
        q = self.rewards
        for _ in range(5000):
            q = self.rewards + gamma * self.moves[..., :-1] @ q.max(axis=1)
        return q

    def value(self, policy: np.ndarray, gamma: float) -> float:
        """Return the expected return under the action chances `policy` [S, A]."""
        moves = np.einsum("sa,sat->st", policy, self.moves[..., :-1])
        rewards = (policy * self.rewards).sum(axis=1)
        return float(self.start @ np.linalg.solve(np.eye(len(moves)) - gamma * moves, rewards))

    def regret(self, policy: np.ndarray, gamma: float = 0.99) -> float:
        """Return what `policy` loses against the best one, as a share of what a random one does."""
        best = self.start @ self.best_q(gamma).max(axis=1)
        random = self.value(np.full_like(policy, 1 / policy.shape[1]), gamma)
        return (best - self.value(policy, gamma)) / (best - random)


def table(*states: list[tuple], start: Any = (1,)) -> MDP:
    """Make an MDP from each state's actions, where the last one stands for any that are missing.

    An action is (reward, next state or None), and perhaps then a rare reward and its chance.
    """
    actions = max(map(len, states))
    moves = np.zeros((len(states), actions, len(states) + 1))
    numbers = np.zeros((3, len(states), actions))
    for s, row in enumerate(states):
        for a in range(actions):
            reward, to, *lottery = row[min(a, len(row) - 1)]
            moves[s, a, -1 if to is None else to] = 1
            numbers[:, s, a] = reward, *(lottery or (0, 0))
    return MDP(np.pad(np.array(start, float), (0, len(states) - len(start))), moves, *numbers)


def random_mdp(seed: int) -> MDP:
    """Draw 2 to 5 states with 2 or 3 actions, in any units, with lotteries and perhaps a cliff.

    By turns, its episodes have a fixed length, end by chance, or never end.
    """
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(2, 6), rng.integers(2, 4)
    shape, kind = (states, actions), seed % 3
    moves = np.zeros((*shape, states + 1))
    if kind == 0:
        depths = np.append((np.arange(states) + 1) // 2, states // 2 + 1)
        moves += (depths[:-1, None, None] + 1 == depths) * rng.gamma(0.5, size=moves.shape)
    else:
        moves[..., :-1] = rng.dirichlet(np.full(states, 0.5), shape)
        moves[..., -1] = rng.uniform(0.1, 0.6, shape) * (kind == 1)
    moves /= moves.sum(axis=2, keepdims=True)

    mean = rng.normal(size=shape)
    if rng.random() < 0.5:  # On a cliff one action pays well, and the others cost more.
        mean[rng.integers(1, states)] = np.where(
            np.arange(actions) == rng.integers(actions), 3, -10
        )
    # A lottery's usual reward lies to one side of its mean, and its rare one far to the other.
    chance = rng.choice([0, 0.05, 0.1], shape, p=[0.6, 0.2, 0.2])
    lure = rng.choice([-1, 1], shape) * rng.uniform(0.5, 1.5, shape) * (chance > 0)
    rare = mean + lure - lure / np.maximum(chance, 1e-9)
    mdp = MDP(np.eye(states)[0], moves, mean + lure, rare, chance)
    offset = rng.choice([-1, 0, 1]) * 10 ** rng.uniform(0.5, 2)
    return mdp.in_units(10 ** rng.uniform(-3, 4), offset)


class Decisions(gym.Env):
    """Plays an MDP.

    Args:
        actions: "discrete", "continuous", or the sizes of the branches that they combine.
        shown: Each state's observation. By default they are one-hot.
    """

    def __init__(self, mdp: MDP, actions: Any = "discrete", shown: Any = None) -> None:
        self.mdp, (states, count) = mdp, mdp.usual.shape
        self.shown = np.eye(states, dtype="f") if shown is None else shown
        bounds = (0, 255) if self.shown.dtype == np.uint8 else (-np.inf, np.inf)
        self.observation_space = Box(*bounds, self.shown.shape[1:], self.shown.dtype)
        if isinstance(actions, str):
            self.action_space = Discrete(count) if actions == "discrete" else Box(-1, 1, (count,))
        else:
            self.action_space = MultiDiscrete(actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, self.time = self._draw(self.mdp.start), 0
        return self.shown[self.state].copy(), {}

    def step(self, action: Any) -> Any:
        mdp, at = self.mdp, (self.state, self._draw(self.chances(action)))
        reward = mdp.rare[at] if self.np_random.random() < mdp.chance[at] else mdp.usual[at]
        following, self.time = self._draw(mdp.moves[at]), self.time + 1
        if not (ended := following == len(self.shown)):
            self.state = following
        return self.shown[self.state].copy(), float(reward), ended, self.time == _TIME_LIMIT, {}

    def chances(self, action: Any) -> np.ndarray:
        """Return the chances [A] that `action` gives the table's actions."""
        if isinstance(self.action_space, Box):
            weights = np.exp(_SHARPNESS * np.asarray(action, float))
            return weights / weights.sum()
        if isinstance(self.action_space, MultiDiscrete):
            action = np.ravel_multi_index(action, self.action_space.nvec)
        return (np.arange(self.mdp.usual.shape[1]) == action).astype(float)

    def table_of(self, act: Any) -> np.ndarray:
        """Return the chances [S, A] under `act`, which maps an observation to an action."""
        return np.array([self.chances(act(obs)) for obs in self.shown])

    def _draw(self, chances: np.ndarray) -> int:
        return int(chances.cumsum()[:-1].searchsorted(self.np_random.random(), "right"))


def logs_of(env: gym.Env, steps: int, seed: int, rule: Any = None) -> dict[str, np.ndarray]:
    """Log uniform actions, or those that `rule` gives for an observation and a generator."""
    env.action_space.seed(seed)
    rng, rows, (obs, _) = np.random.default_rng(seed), [], env.reset(seed=seed)
    for _ in range(steps):
        action = env.action_space.sample() if rule is None else rule(obs, rng)
        next_obs, reward, *ends, _ = env.step(action)
        rows.append((obs, action, reward, next_obs, *ends))
        obs = env.reset()[0] if any(ends) else next_obs
    return as_columns(rows)


def learned(config: str, make: Any, steps: int, seed: int, rule: Any = None, **model: Any) -> Any:
    """Return the last policy of a general config, given only the environment and the budget.

    An offline one gets that many logged steps, and a tenth as many updates.
    """
    settings = yaml.safe_load(find_config(config).read_text())
    algorithm = getattr(rl, settings["model"]["class_path"].removeprefix("lightning_rl."))
    data = settings["data"]
    copies = {key: x for key, x in data.pop("env", {}).items() if key != "id"}
    if config in OFFLINE:
        data |= {"dataset": logs_of(make(), steps, seed, rule), "total_updates": steps // 10}
    else:
        data["total_steps"] = steps
    with tempfile.TemporaryDirectory() as folder, quiet_lightning():
        pl.seed_everything(seed, verbose=False)
        quiet = {"logger": False, "enable_progress_bar": False, "callbacks": [rl.Evaluator(0)]}
        rl.Trainer(run_dir=folder, accelerator="cpu", **quiet).fit(
            algorithm(**settings["model"].get("init_args", {}) | model),
            datamodule=rl.RLDataModule(rl.EnvConfig(factory=make, **copies), **data),
        )
        return rl.load_policy(f"{folder}/last.ckpt")
