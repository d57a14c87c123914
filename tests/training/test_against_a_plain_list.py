"""Whatever the spaces and sizes, a sampled transition is what a plain list of the steps gives."""

from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from gymnasium import spaces
from hypothesis import given, settings, strategies as st
from pytest import approx

import lightning_rl as rl
from lightning_rl.core import nested
from lightning_rl.core.records import Steps

GAMMA = 0.9

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
dtypes = st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int16, np.int64])
choices = (
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3))
    | st.builds(spaces.MultiDiscrete, st.just([2, 3]), start=st.sampled_from([None, [-1, 4]]))
    | st.builds(spaces.MultiBinary, st.integers(1, 3))
)
observation_spaces = st.recursive(
    choices | st.builds(spaces.Box, st.just(0), st.just(9), shapes, dtypes),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def window(steps, start, n_step):
    """Return the reward, discount and last step of the window, or None while it is open."""
    reward = 0.0
    for k, step in enumerate(steps[start : start + n_step]):
        reward = reward + GAMMA**k * step["reward"]
        if step["terminated"] or step["truncated"] or k == n_step - 1:
            return reward, 0.0 if step["terminated"] else GAMMA ** (k + 1), step
    return None


def assert_same_tree(found, expected):
    for pair in zip(nested.leaves(found), nested.leaves(expected), strict=True):
        assert np.array_equal(*pair)


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space, lengths, objectives, masked):
        self.observation_space, self.action_space = observation_space, action_space
        self.lengths, self.objectives, self.masked = lengths, objectives, masked
        self.steps = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left = self.np_random.choice(self.lengths)
        return self.observe()

    def observe(self):
        self.obs, self.mask = self.observation_space.sample(), None
        if self.masked and isinstance(self.action_space, spaces.Discrete):
            scores = self.np_random.random(self.action_space.n)
            self.mask = scores >= scores.mean()
        return self.obs, {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action)
        step = {"obs": self.obs, "mask": self.mask, "action": action}
        self.left -= 1
        terminated = not self.left and self.np_random.random() < 0.5
        truncated = not self.left and not terminated
        reward = self.np_random.normal(size=self.objectives)
        obs, info = self.observe()
        step |= {"next_obs": obs, "next_mask": self.mask, "reward": reward}
        self.steps.append(step | {"terminated": terminated, "truncated": truncated})
        return obs, reward, terminated, truncated, info


class Witness(rl.Algorithm):
    """Acts at random, labels each step with its environment and time, and keeps what it is fed."""

    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
    vector_reward = True

    def build(self, spaces):
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.time, self.fed = 0, []

    def act(self, obs, action_mask, episode_start):
        space, count = self.spaces.action, len(episode_start)
        space.seed(self.time)
        action = np.array([space.sample() - getattr(space, "start", 0) for _ in range(count)])
        self.time += 1
        return rl.Actions(action, {"env": np.arange(count), "time": np.full(count, self.time - 1)})

    def prepare(self, batch, sampler):
        self.fed.append((self.time, batch.map(torch.Tensor.numpy)))
        return {}

    def losses(self):
        return {"any": rl.LossSpec(lambda b: rl.Loss(self.weight, b.reward[:, 0]), [self.weight])}

    greedy = value = None


@pytest.mark.slow
@settings(max_examples=120)
@given(
    observation_space=observation_spaces,
    action_space=choices | st.just(spaces.Box(-1, 1, (2,))),
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    objectives=st.integers(1, 3),
    masked=st.booleans(),
    num_envs=st.integers(1, 4),
    n_step=st.integers(1, 5),
    spare=st.integers(0, 40),
    steps_per_round=st.integers(1, 12),
)
def test_the_collector_and_the_buffer(
    observation_space,
    action_space,
    lengths,
    objectives,
    masked,
    num_envs,
    n_step,
    spare,
    steps_per_round,
):
    made = []

    def make():
        made.append(RandomEnv(observation_space, action_space, lengths, objectives, masked))
        return made[-1]

    capacity = 2 + (n_step - 1) * num_envs + spare
    model = Witness(gamma=GAMMA, n_step=n_step, normalize_rewards=False)
    data = rl.RLDataModule(
        rl.EnvConfig(factory=make, num_envs=num_envs),
        rl.PrioritizedReplayBuffer(capacity),
        total_steps=80,
        warmup_steps=0,
        steps_per_round=steps_per_round,
        updates_per_round=2,
        batch_size=2,
    )
    pl.seed_everything(0, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        accelerator="cpu", enable_checkpointing=False, limit_val_batches=0, max_epochs=-1, **quiet
    )
    trainer.fit(model, datamodule=data)

    assert model.fed
    for now, batch in model.fed:
        for row in range(len(batch.index)):
            found = batch.map(lambda array, row=row: array[row])
            env, time = found.extras["env"], found.extras["time"]
            steps = made[-num_envs:][env].steps[:now]
            reward, discount, last = window(steps, time, n_step)
            assert found.index == time * num_envs + env >= now * num_envs - capacity
            assert (found.reward, found.discount) == (approx(reward, abs=1e-5), approx(discount))
            assert_same_tree(
                found.action + getattr(action_space, "start", 0), steps[time]["action"]
            )
            assert_same_tree(
                (found.obs, found.action_mask), (steps[time]["obs"], steps[time]["mask"])
            )
            assert_same_tree(found.next_obs, last["next_obs"])
            if not last["terminated"]:
                assert_same_tree(found.next_action_mask, last["next_mask"])


@settings(max_examples=300)
@given(
    capacity=st.integers(1, 25),
    n_step=st.integers(1, 4),
    widths=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 12)), min_size=1, max_size=3),
    seed=st.integers(0, 99),
)
def test_the_buffer_alone_offers_exactly_the_whole_windows(capacity, n_step, widths, seed):
    """The number of environments may change, and a step need not follow from the one before."""
    rng = np.random.default_rng(seed)
    buffer = rl.PrioritizedReplayBuffer(capacity, alpha=0, gamma=GAMMA, n_step=n_step, seed=0)
    streams, places, last_width = defaultdict(list), [], None
    for width in (width for width, times in widths for _ in range(times)):
        row = []
        for env, steps in [(env, streams[env]) for env in range(max(width, last_width or 0))]:
            follows = bool(steps) and width == last_width and rng.random() < 0.85
            if steps and not follows:
                steps[-1]["truncated"] = True
            if env < width:
                step = {"obs": steps[-1]["next_obs"] if follows else rng.random(), "action": env}
                step |= {"reward": rng.random(), "next_obs": rng.random()}
                step |= {"terminated": rng.random() < 0.1, "truncated": rng.random() < 0.1}
                places.append((steps, len(steps)))
                steps.append(step)
                row.append(step)
        buffer.add(**{name: np.array([step[name] for step in row]) for name in row[0]})
        last_width = width

        stored = range(max(0, len(places) - capacity), len(places))
        whole = {i: found for i in stored if (found := window(*places[i], n_step))}
        assert (len(buffer), buffer.total_priority()) == (len(stored), len(whole))
        if whole:
            batch = buffer.sample(len(whole))
            assert sorted(batch.index) == list(whole)
            for i, obs, *found in zip(
                batch.index, batch.obs, batch.reward, batch.discount, batch.next_obs, strict=True
            ):
                (steps, start), (reward, discount, last) = places[i], whole[i]
                assert [obs, *found] == approx(
                    [steps[start]["obs"], reward, discount, last["next_obs"]]
                )


@settings(max_examples=300)
@given(
    spare=st.integers(0, 25),
    n_step=st.integers(1, 4),
    width=st.integers(1, 5),
    ticks=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_idle_rows_leave_no_trace_in_the_buffer(spare, n_step, width, ticks, seed):
    rng, capacity = np.random.default_rng(seed), n_step * width + spare
    buffer = rl.PrioritizedReplayBuffer(capacity, alpha=0, gamma=GAMMA, n_step=n_step, seed=0)
    streams, places, obs, idle = defaultdict(list), [], rng.random(width), np.zeros(width, bool)
    for _ in range(ticks):
        columns = {"obs": obs, "action": np.arange(width), "reward": rng.random(width)}
        columns |= {"next_obs": rng.random(width)}
        columns |= {name: (rng.random(width) < 0.2) & ~idle for name in ("terminated", "truncated")}
        buffer.extend(Steps(**columns, valid=~idle), width)
        for env in np.flatnonzero(~idle):
            places.append((streams[env], len(streams[env])))
            streams[env].append({name: column[env] for name, column in columns.items()})
        obs, idle = columns["next_obs"], columns["terminated"] | columns["truncated"]

        stored = range(max(0, len(places) - capacity), len(places))
        whole = {i: found for i in stored if (found := window(*places[i], n_step))}
        assert (len(buffer), buffer.total_priority()) == (len(stored), len(whole))
        for i, (reward, discount, last) in whole.items():
            found = buffer.get(np.array([i]))
            assert [*found.reward, *found.discount, *found.next_obs] == approx(
                [reward, discount, last["next_obs"]]
            )
