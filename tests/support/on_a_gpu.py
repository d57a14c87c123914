"""A program that trains on a GPU, and writes what it saw to `report.json`.

Given the built `device.cpp` it emulates one, which must happen before torch is imported.
"""

import ctypes
import json
import sys
import traceback
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

IS_EMULATED = __name__ == "__main__" and len(sys.argv) > 1
if IS_EMULATED:
    ctypes.CDLL(sys.argv[1])

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import pytorch_lightning as pl  # noqa: E402
import torch  # noqa: E402
from gymnasium import spaces  # noqa: E402
from gymnasium.vector.utils import batch_space  # noqa: E402

import lightning_rl as rl  # noqa: E402
from examples.torch_env import CartPoles  # noqa: E402
from tests.support import batched, overheads, runs, tiny_envs  # noqa: E402
from tests.support.algorithms import REAL_TASKS, ROSTER, small_dqn  # noqa: E402
from tests.support.features import FEATURES  # noqa: E402

if IS_EMULATED:
    from tests.support.emulated_gpu import device

PIXELS = rl.EnvConfig(factory=tiny_envs.Guess, kwargs={"space": "hwc"})
# By name: a member of the roster, its settings, its environment, and the precision.
CASES = {
    f"{name}-{precision}": (name, {}, member.classic, precision)
    for name, member in ROSTER.items()
    for precision in ("32-true", "16-mixed")
} | {
    "bf16": ("sac", {}, "Pendulum-v1", "bf16-mixed"),
    "pixels": ("dqn", {"normalize_images": True}, PIXELS, "bf16-mixed"),
    "statistics": ("ppo_box", {"normalize_observations": True}, "Pendulum-v1", "32-true"),
    "masks": ("rainbow", {"optimizer": "rmsprop"}, tiny_envs.MaskTrap, "32-true"),
    "branches": ("branching_dqn", {"optimizer": "sgd"}, tiny_envs.Dials, "32-true"),
    **{name: (*task, "16-mixed") for name, task in REAL_TASKS.items()},
}


@contextmanager
def counted():
    """Yield the list of the host's waits within the block."""
    if IS_EMULATED:
        before, found = len(device.waits), []
        yield found
        found += device.waits[before:]
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        yield (found := [])
        torch.cuda.set_sync_debug_mode("default")
    found += [f"{x.filename}:{x.lineno}" for x in caught if "synchroniz" in str(x.message)]


class Waits(pl.Callback):
    """Keeps the most waits that an item had, and that choosing one tick's actions had."""

    def __init__(self):
        self.most = {"training_step": [], "act": []}

    def on_train_start(self, trainer, module):
        assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark
        assert torch.are_deterministic_algorithms_enabled()

    def on_fit_start(self, trainer, module):
        for name in self.most:
            setattr(module, name, self.watched(name, getattr(module, name)))

    def watched(self, name, method):
        def call(*args, **kwargs):
            with counted() as found:
                result = method(*args, **kwargs)
            self.most[name] = max(self.most[name], found, key=len)
            return result

        return call


def train_and_resume(case, name, settings, env, precision):
    member, waits = ROSTER[name], Waits()
    trainer = {"accelerator": "cuda", "precision": precision}
    pace = {"warmup_steps": 0, "batch_size": 8} | member.replay(99, updates_per_round=2)
    for steps in (16, 32):
        model = member.make(**settings, **({"epochs": 1} if member.on_policy else {}))
        callbacks = [waits, rl.Evaluator(99, 1, 3), rl.Diagnostics(16)]
        given = {"run_dir": case, "ckpt_path": "last", "callbacks": callbacks, "trainer": trainer}
        runs.train(model, env, total_steps=steps, **given, **pace)
    return {"updates": model.clock.updates, **waits.most}


def with_feature(case, feature):
    waits, model = Waits(), {"epochs": 1} if feature.on_policy else {}
    pace = {"warmup_steps": 0, "batch_size": 8, "updates_per_round": None if model else 2}
    for steps in (48, 64):
        callbacks = [waits, rl.Evaluator(99, 1, 3), rl.Diagnostics(48)]
        given = {"run_dir": case, "ckpt_path": "last", "callbacks": callbacks}
        feature.train(steps, model=model, trainer={"accelerator": "cuda"}, **given, **pace)
    return {"updates": runs.clock(case)["updates"], **waits.most}


def device_by_default(model, env):
    trainer = rl.Trainer(callbacks=[rl.Evaluator(0)])
    trainer.fit(model, datamodule=rl.RLDataModule(env, total_steps=1, steps_per_round=1))
    return trainer.strategy.root_device.type


class Windy(batched.SavedLoops):
    """Deals in tensors on the GPU, and draws its rewards from the GPU's global generator."""

    def reset(self, **kwargs):
        return torch.from_numpy(super().reset(**kwargs)[0]).to("cuda:0"), {}

    def step(self, actions):
        assert actions.device.type == "cuda"
        obs, _, *ends, _ = super().step(actions.cpu().numpy())
        obs, *ends = (torch.from_numpy(x).to("cuda:0") for x in (obs, *ends))
        reward = torch.rand(self.num_envs, device="cuda:0")
        return obs, reward, *ends, {"learning_reward": reward.bfloat16()}


def simulator_on_the_gpu():
    """Return the episodes of a learner on the CPU: straight, evaluated, and resumed."""
    env = rl.EnvConfig(factory=Windy, num_envs=4)
    settings = {"total_steps": 96, "warmup_steps": 999, "ckpt_path": "last"}
    for name, callbacks in [
        ("straight", []),
        ("evaluated", [rl.Evaluator(32, 2)]),
        ("resumed", [runs.StopAfter(2)]),
        ("resumed", []),
    ]:
        runs.train(small_dqn(), env, run_dir=name, callbacks=callbacks, **settings)
    return [runs.episodes(name) for name in ("straight", "evaluated", "resumed")]


class Failing(CartPoles):
    def step(self, actions):
        self.steps = getattr(self, "steps", 0) + 1
        obs, reward, *rest = super().step(actions)
        return obs, reward * (torch.nan if self.steps == 11 else 1), *rest


class RoundWaits(rl.Listener):
    """Keeps the waits from each round's first step to its last update."""

    def __init__(self):
        self.found, self.block = [], ExitStack()

    def on_train_batch_end(self, trainer, *_):
        self.block.close()
        self.found.append(self.block.enter_context(counted()))

    def on_train_end(self, *_):
        self.block.close()


class Watching(rl.Listener):
    """A watcher of ticks makes the same run go step by step."""

    def on_tick(self, trainer, render):
        pass


def train_on(simulator, algorithm, run_dir, *callbacks, steps=256):
    env = rl.EnvConfig(factory=simulator, num_envs=8, kwargs={"device": "cuda:0"})
    settings = {"epsilon": 0.5} if algorithm is rl.PQN else {}
    model = algorithm(hidden_sizes=[8], epochs=1, **settings)
    given = {"run_dir": f"{simulator.__name__}/{algorithm.__name__}/{run_dir}", "ckpt_path": "last"}
    given |= {"trainer": {"accelerator": "cuda"}, "callbacks": callbacks}
    return runs.train(model, env, total_steps=steps, steps_per_round=64, batch_size=64, **given)


def rollouts_on_the_gpu(algorithm):
    train = partial(train_on, CartPoles, algorithm)
    straight, stepwise = train("straight", waits := RoundWaits()), train("stepwise", Watching())
    assert runs.episodes(straight) == runs.episodes(stepwise) != []
    train("resumed", runs.StopAfter(2))
    runs.assert_same_run(straight, train("resumed"))
    with pytest.raises(rl.RunError, match="at step 81"):
        train_on(Failing, algorithm, "failing")
    return {"waits": waits.found[1]}


class Reshaped(CartPoles):
    """Shows its state as `shown` does, in a `space` of its own."""

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.single_observation_space = self.space(self.single_observation_space)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, **kwargs):
        return self.shown(super().reset(**kwargs)[0]), {}

    def step(self, actions):
        obs, *rest, info = super().step(actions)
        return self.shown(obs), *rest, {"final_obs": self.shown(info["final_obs"])}


class AsEntities(Reshaped):
    def space(self, box):
        return spaces.Sequence(box, stack=True)

    def shown(self, state):
        return tuple(state[:, None])


class PartlyOnHost(Reshaped):
    def space(self, box):
        return spaces.Dict({"state": box, "wind": box})

    def shown(self, state):
        return {"state": state, "wind": np.zeros(state.shape, np.float32)}


def falling_back(simulator):
    """Return how many ticks' noise was drawn ahead, in a run that must be the stepwise one."""
    train = partial(train_on, simulator, rl.PPO, steps=128)
    with patch.object(rl.PPO, "acting_noise", autospec=True, side_effect=rl.PPO.acting_noise) as x:
        straight = train("straight")
    assert runs.weight_bytes(straight) == runs.weight_bytes(train("stepwise", Watching()))
    return x.call_count


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    overheads.cut()
    overheads.spare_lasting_objects()
    with device.emulated() if IS_EMULATED else nullcontext():
        report = {case: attempt(train_and_resume, case, *x) for case, x in CASES.items()}
        report |= {case: attempt(with_feature, case, x) for case, x in FEATURES.items()}
        wide = rl.SAC(hidden_sizes=[400, 400])
        defaults = [(rl.DQN(), "CartPole-v1"), (rl.DQN(), PIXELS), (wide, "Pendulum-v1")]
        report["simulator"] = attempt(simulator_on_the_gpu)
        report["rollouts"] = [attempt(rollouts_on_the_gpu, x) for x in (rl.PPO, rl.PQN)]
        report["drawn_ahead"] = [attempt(falling_back, x) for x in (AsEntities, PartlyOnHost)]
        report["left_deterministic"] = torch.are_deterministic_algorithms_enabled()
        report["auto"] = [attempt(device_by_default, *x) for x in defaults]
    Path("report.json").write_text(json.dumps(report))
