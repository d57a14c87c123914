"""W-learning's scores and values on Mountain Car, and who is in control in Deep Sea Treasure.

    python benchmarks/w_learning.py car [--only w_learning summed_dqn] [--seeds 5]
    python benchmarks/w_learning.py treasure [--scales 1 4 32]

Any other flag goes to `fit`. The same line again finishes what is missing.
"""

import argparse
import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import lightning_rl as rl
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.system.text import aligned

CAR = "--config=w_learning_mountaincar"
PLAIN_DQN = ["--model.class_path=DQN", "--model.longest_hold=1", "--model.correct_returns=false"]
PLAIN, NO_TIES = [CAR, "--model.average_updates=null"], "--model.tie_share=0"
CARS = {
    "w_learning": [CAR],
    "plain": [*PLAIN, NO_TIES],
    "one_step": [*PLAIN, NO_TIES, "--model.n_step=1"],
    "frozen_w": [*PLAIN, NO_TIES, "--model.train_w=false"],
    "summed_dqn": [*PLAIN, *PLAIN_DQN],
    "huber_dqn": [
        *(*PLAIN, *PLAIN_DQN, "--data.env.reward_weights=[0, 1, 0]"),
        *("--model.n_step=1", "--model.loss=huber"),
    ],
    # The paper makes an update at every step, for up to 5 million steps.
    "paper": [
        *("--config=w_learning_mountaincar_paper", "--data.total_steps=300000"),
        *("--data.steps_per_round=32", "--model.target_tau=0.03"),
    ],
}
STARTS, LONGEST_DRIVE, LONGEST_DIVE = 100, 400, 100
GAMMA = 0.9


def trained(flags: list[str], seed: int, folder: Path) -> rl.Policy:
    line = ["fit", *flags, f"--seed_everything={seed}", f"--run_dir={folder}", "--ckpt_path=last"]
    if not (done := folder / "done").exists():
        with contextlib.redirect_stdout(sys.stderr):
            if status := lightning_rl([*line, "--evaluation.every_steps=0"]):
                raise SystemExit(status)
        done.touch()
    return rl.load_policy(folder / "last.ckpt")


def drive(policy: rl.Policy) -> tuple[float, float, float]:
    """Return the mean steps, and over the states met the highest value and forward's largest."""
    states = []
    with contextlib.closing(policy.make_env()) as env:
        for seed in range(STARTS):
            obs, _ = env.reset(seed=seed, options={"low": -0.6, "high": -0.4})
            for _ in range(LONGEST_DRIVE):
                states.append(obs)
                obs, _, at_goal, *_ = env.step(policy.act(obs))
                if at_goal:
                    break
    values = policy.value_batch(np.array(states))
    forward = np.abs(values[:, 2]).max() if values.ndim == 2 else np.nan
    return len(states) / STARTS, values.max(), forward


def car(args: argparse.Namespace, flags: list[str]) -> None:
    rows: list[Any] = [("row", "steps by seed", "median", "highest value", "largest forward")]
    for name in args.only:
        seeds = range(1, args.seeds + 1)
        policies = (trained(CARS[name] + flags, x, args.run_dir / name / str(x)) for x in seeds)
        steps, highest, forward = np.transpose([drive(policy) for policy in policies])
        each = ", ".join(f"{x:.0f}" for x in steps)
        rows.append((name, each, np.median(steps), highest.max(), forward.max()))
    print(aligned(rows))


def sea_model(sea: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each cell and action, the next cell, the rewards [2], and whether it goes on."""
    shape = sea.sea_map.shape
    outcomes = []
    for cell, action in itertools.product(np.ndindex(shape), range(4)):
        sea.current_state = np.array(cell)
        _, reward, ends, *_ = sea.step(action)
        outcomes.append((np.ravel_multi_index(sea.current_state, shape), reward, not ends))
    following, rewards, goes_on = map(np.array, zip(*outcomes, strict=True))
    return following.reshape(-1, 4), rewards.reshape(-1, 4, 2), goes_on.reshape(-1, 4)


def exact_returns(model: tuple[np.ndarray, ...], scale: float, epsilon: float) -> np.ndarray:
    """Return what W-learning earns with true Q and W, if a winner errs with chance `epsilon`."""
    following, rewards, goes_on = model
    q = np.zeros_like(rewards, float)
    for _ in range(300):
        q = rewards * [1, scale] + GAMMA * goes_on[..., None] * q.max(axis=1)[following]
    regret = q.max(axis=1, keepdims=True) - q
    nominates = regret < 1e-9
    acts = (1 - epsilon) * nominates / nominates.sum(axis=1, keepdims=True) + epsilon / 4
    w = (acts[..., ::-1] * regret).sum(axis=1)
    cell, earned = 0, np.zeros(2)
    for _ in range(LONGEST_DIVE):
        action = q[cell, :, w[cell].argmax()].argmax()
        earned += rewards[cell, action]
        if not goes_on[cell, action]:
            break
        cell = following[cell, action]
    return earned


def treasure(args: argparse.Namespace, flags: list[str]) -> None:
    learned = []
    for scale, seed in itertools.product(args.scales, range(1, args.seeds + 1)):
        cells = "{class_path: gymnasium.wrappers.DiscretizeObservation, init_args: {bins: 11}}"
        units = (
            f"{{class_path: lightning_rl.ScaleReward, init_args: {{divisor: [1, {1 / scale}]}}}}"
        )
        line = ["--config=w_learning_treasure", f"--data.env.wrappers=[{cells}, {units}]", *flags]
        policy = trained(line, seed, args.run_dir / f"treasure/{scale:g}/{seed}")
        learned.append((scale, *policy.score([0], LONGEST_DIVE).objectives.values()))
    sea = policy.make_env().unwrapped
    model, epsilon = sea_model(sea), policy.module.epsilon.end
    rows = [(*x, *exact_returns(model, x[0], epsilon)) for x in learned]
    print(aligned([("time's scale", "treasure", "time", "exact treasure", "exact time"), *rows]))
    scales = np.geomspace(min(args.scales), max(args.scales), 200)
    exact = np.array([(x, *exact_returns(model, x, epsilon)) for x in scales])
    draw_sweep(np.array(learned), exact, np.array(sea.pareto_front(gamma=1.0)), args.run_dir)


def draw_sweep(learned: np.ndarray, exact: np.ndarray, front: np.ndarray, folder: Path) -> None:
    """`learned` and `exact` have rows of scale, treasure and time."""
    figure = Figure((9.5, 3.8), dpi=90, layout="constrained")
    by_scale, on_front = figure.subplots(1, 2)
    by_scale.plot(exact[:, 0], exact[:, 1], "k-", label="exact Q and W")
    colours = {"c": np.log(learned[:, 0]), "cmap": "coolwarm", "edgecolors": "k", "zorder": 3}
    by_scale.scatter(learned[:, 0], learned[:, 1], s=70, label="learned", **colours)
    by_scale.set(xscale="log", xlabel="scale of the time reward", ylabel="treasure found")
    on_front.plot(*front[np.argsort(front[:, 0])].T, "k.:", label="Pareto front")
    on_front.scatter(*np.unique(exact[:, 1:], axis=0).T, 260, "none", "s", ec="k", label="exact")
    on_front.scatter(learned[:, 1], learned[:, 2], s=70, label="learned", **colours)
    on_front.set(xlabel="return: treasure", ylabel="return: time")
    by_scale.legend()
    on_front.legend(labelspacing=1)
    figure.savefig(path := folder / "treasure.png")
    print(f"The plot is {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("task", choices=("car", "treasure"))
    parser.add_argument("--only", nargs="+", choices=CARS, default=list(CARS))
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/w_learning"))
    args, flags = parser.parse_known_args()
    (car if args.task == "car" else treasure)(args, flags)


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).resolve().parent))  # Or bsuite.py would hide that package.
    main()
