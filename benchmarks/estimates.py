"""How estimates from logs compare with the truth.

    python -m benchmarks.estimates motor pendulum tank

The policies are rules, so that their quality is spread out and the same at every run.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import lightning_rl as rl
from benchmarks.motor import Motor, logs_of
from examples.tank import plant
from lightning_rl.core.spaces import Spaces
from lightning_rl.logged.estimating.episodes import Episodes
from lightning_rl.logged.estimating.estimate import THOROUGH, estimate
from lightning_rl.logged.estimating.report import Estimate
from lightning_rl.logged.source import Logs

# From observations [N, ...] to an algorithm's actions.
Rule = Callable[[np.ndarray], np.ndarray]
COIN_WHEN_HOT = 23.25
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")


def estimated(rule: Rule, arrays: Any, spaces: Any, gamma: float, **limits: float) -> Estimate:
    logs, spaces = Logs(arrays), Spaces(spaces.observation_space, spaces.action_space)
    logs.signals = tuple(limits)
    episodes = Episodes.sample_of(logs.read(spaces), spaces, None, THOROUGH.steps)
    is_fixed = np.array_equal(rule(episodes.steps.obs), rule(episodes.steps.obs))
    return estimate(
        episodes, lambda obs, _: rule(obs), gamma=gamma, limits=limits, deterministic=is_fixed
    )


def on_motor(seed: int, fast_when_hot: float = 0.5, episodes: int = 100) -> Estimate:
    """Estimate "fast when cool, a coin toss when hot" from logs of coin tosses."""
    rng, logs = np.random.default_rng([seed, 2]), logs_of(0.5, fast_when_hot, episodes, seed)

    def rule(obs: np.ndarray) -> np.ndarray:
        return ((obs[:, 0] == 0) | (rng.random(len(obs)) < 0.5)).astype(int)

    return estimated(rule, logs, Motor(), 1.0, wear=2)


def motor(_: list[int]) -> None:
    found = [on_motor(seed) for seed in range(100)]
    covers = sum(x.value is not None and x.low <= COIN_WHEN_HOT <= x.high for x in found)
    reach = np.mean([x.high - x.value for x in found if x.value is not None])
    print(f"motor: {covers} of 100 intervals cover {COIN_WHEN_HOT}, at ±{reach:.2f}")
    refused = sum(on_motor(seed, fast_when_hot=0).value is None for seed in range(20))
    print(f"motor: {refused} of 20 logs with no fast action when hot get no figure")


def _pendulum_logs(rule: Rule, seeds: range) -> dict[str, np.ndarray]:
    envs, rows = gym.make_vec("Pendulum-v1", len(seeds), vectorization_mode="sync"), []
    obs, _ = envs.reset(seed=list(seeds))
    for _ in range(200):
        next_obs, reward, terminated, truncated, _ = envs.step(action := 2 * rule(obs))
        rows.append((obs, action, reward, next_obs, terminated, truncated))
        obs = next_obs
    columns = (np.concatenate(np.stack(x, axis=1)) for x in zip(*rows, strict=True))
    return dict(zip(FIELDS, columns, strict=True))


def pendulum(seeds: list[int]) -> None:
    """The logs are 50 episodes of an expert, each with its own share of random actions."""
    expert = rl.load_policy("checkpoints/pretrained/sac_pendulum.ckpt")
    for seed in seeds:
        rng, episodes = np.random.default_rng(seed), range(50 * seed, 50 * seed + 50)

        def noisy(share: Any, rng: np.random.Generator = rng) -> Rule:
            def act(obs: np.ndarray) -> np.ndarray:
                chance, random = rng.random((2, len(obs), 1), np.float32)
                return np.where(chance < share, 2 * random - 1, expert.act_batch(obs) / 2)

            return act

        logs = _pendulum_logs(noisy(rng.random((len(episodes), 1))), episodes)
        rules = {f"{share:.0%} random": noisy(share) for share in (0, 0.35, 0.5, 0.7, 1)}
        rules["runaway"] = lambda obs: np.sign(obs[:, 2:])
        rows = {}
        for name, rule in rules.items():
            rewards = _pendulum_logs(rule, episodes)["rewards"].reshape(-1, 200)
            true = (rewards @ 0.99 ** np.arange(200)).mean()
            rows[name] = true, estimated(rule, logs, expert, 0.99)
        _show(f"pendulum, seed {seed}", rows)


class _Tank:
    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(0, 100, (1,))


def _tank_logs(controllers: Any, seeds: range) -> dict[str, np.ndarray]:
    def seen(row: dict[str, Any]) -> list[float]:
        return [row["temperature"], row["flow"], row["tariff"] == "peak"]

    rows = [
        (seen(x), [x["valve"]], x["profit"], seen(y), False, t == plant.MINUTES - 2, x["overheat"])
        for seed in seeds
        for t, (x, y) in enumerate(itertools.pairwise(plant.run_batch(controllers(seed), seed)))
    ]
    return dict(zip((*FIELDS, "overheat"), map(np.array, zip(*rows, strict=True)), strict=True))


def tank(seeds: list[int]) -> None:
    """The logs are 100 of the operator's batches. Each policy holds one temperature."""
    for seed in seeds:
        batches, rows = range(100 * seed, 100 * seed + 100), {}
        logs = _tank_logs(plant.operator, batches)
        for aim in (64, 68, 71, 74, 77, 1000):

            def valve(temperature: Any, aim: float = aim) -> Any:
                return np.clip(aim - 20 + 3 * (aim - temperature), 0, 100)

            played = _tank_logs(lambda _: lambda x: {"valve": valve(x["temperature"])}, batches)
            rewards = played["rewards"].reshape(len(batches), -1)
            true = (rewards @ 0.99 ** np.arange(rewards.shape[1])).mean()
            found = estimated(lambda obs: valve(obs[:, :1]) / 50 - 1, logs, _Tank, 0.99, overheat=2)
            rows["runaway" if aim > 100 else f"{aim} °C"] = true, found
        _show(f"tank, seed {seed}", rows)


def _show(title: str, rows: dict[str, tuple[float, Estimate]]) -> None:
    names = sorted(rows.keys() - {"runaway"}, key=lambda name: rows[name][0])
    ranked = [rows[name][1].value for name in names]
    is_ordered = None not in ranked and ranked == sorted(ranked)
    print(f"{title}: {'in' if is_ordered else 'NOT in'} the true order")
    for name, (true, x) in rows.items():
        print(f"  {name}: true {true:.4g}, {x.in_words()}; {x.verdict}, {x.coverage:.1%} covered")
    sys.stdout.flush()


def main() -> None:
    tasks = {x.__name__: x for x in (motor, pendulum, tank)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    for name in args.tasks:
        tasks[name](args.seeds)


if __name__ == "__main__":
    main()
