"""Where a three-tower agent's spatial transformer looks, and what its score owes to that.

    python benchmarks/window.py checkpoints/learning/mario_towers/seed=4/last.ckpt

It plays with the learned window, with the window held at its mean, and with the whole frame.
"""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import lightning_rl as rl
from lightning_rl.media.figures import tiles
from lightning_rl.networks.vision.transformer import WHOLE_IMAGE, Locator
from lightning_rl.system.text import aligned

SEEDS, LONGEST, TILES = range(10), 1000, 6


def follow(policy: rl.Policy, locator: Locator) -> tuple[np.ndarray, np.ndarray]:
    """Return one greedy episode's frames [T, H, W] and windows [T, 3]."""
    frames, windows = [], []
    hook = locator.register_forward_hook(lambda _, __, window: windows.append(window[0].tolist()))
    with hook, contextlib.closing(policy.make_env()) as env:
        obs, _ = env.reset(seed=SEEDS[0])
        for _ in range(LONGEST):
            frames.append(obs["frame"].squeeze())
            obs, _, terminated, truncated, _ = env.step(policy.act(obs))
            if terminated or truncated:
                break
    return np.array(frames), np.array(windows)


def distance(policy: rl.Policy, locator: Locator, held: Sequence[float] | None) -> float:
    """Return the mean x that Mario reaches, with the window `held` in one place or free."""
    window = None if held is None else torch.tensor([held])
    with locator.register_forward_hook(lambda *_: window):
        return policy.score(SEEDS, LONGEST).details["x_position"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path)
    path = parser.parse_args().checkpoint
    policy = rl.load_policy(path)
    locator = next(x for x in policy.module.modules() if isinstance(x, Locator))
    frames, windows = follow(policy, locator)
    spread = zip(("scale", "x", "y"), windows.mean(axis=0), windows.std(axis=0), strict=True)
    print(aligned([("window", "mean", "deviation"), *spread]))
    held = {"learned": None, "its mean": windows.mean(axis=0).tolist(), "whole frame": WHOLE_IMAGE}
    rows = [(name, distance(policy, locator, window)) for name, window in held.items()]
    print(aligned([("window", "mean x"), *rows]))
    shown = {f"step {x}": x for x in np.linspace(0, len(frames) - 1, TILES, dtype=int)}
    picture = tiles(*({title: x[step] for title, step in shown.items()} for x in (frames, windows)))
    Image.fromarray(picture).save(target := path.with_name("window.png"))
    print(f"The picture is {target}")


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).resolve().parent))  # Or bsuite.py would hide that package.
    main()
