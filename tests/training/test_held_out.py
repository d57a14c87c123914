"""Held-out replay and bursts, which any replay algorithm gets from its config."""

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.buffers.sampling.held_out import held_out_sampler
from tests.support import runs
from tests.support.algorithms import NoisyEncoder, replay_algorithms, small_dqn
from tests.support.tiny_envs import Film, wrapper


def shown(stacks):
    """Return the step that each of `Film`'s frames was seen at."""
    return stacks[..., 0, 1].astype(int) * 256 + stacks[..., 1, 1]


@pytest.mark.parametrize(("n_step", "dilation", "num_envs"), [(1, 1, 1), (4, 3, 2)])
def test_no_held_out_step_reaches_a_training_batch(n_step, dilation, num_envs):
    drawn = {True: set(), False: set()}

    class Watched(rl.DQN):
        def q_loss(self, batch):
            first, last = shown(batch.obs.numpy()), shown(batch.next_obs.numpy())
            for past, future in zip(first, last, strict=True):
                trained = range(past[0], future[-1] + 1)
                drawn[self.online.training].update(trained if self.online.training else past[-1:])
            return super().q_loss(batch)

    stack = wrapper(rl.FrameStack, dilation=dilation)
    env = rl.EnvConfig(
        factory=Film, num_envs=num_envs, kwargs={"lengths": [9999]}, wrappers=[stack]
    )
    model = Watched(n_step=n_step, hidden_sizes=[], convolutions=[[1, 8, 8]])
    pace = {"total_steps": 2000 * num_envs, "steps_per_round": 250, "updates_per_round": 30}
    buffer = rl.PrioritizedReplayBuffer(700 * num_envs, alpha=0)
    runs.train(model, env, buffer=buffer, held_out=True, batch_size=48, **pace)
    held = {step for step in range(2000) if 750 <= step % 1000 < 800 or step % 1000 >= 950}
    made_by_held = {step + 1 for step in held}
    assert not drawn[True] & (held | made_by_held)
    assert drawn[False] <= held
    assert len(drawn[True]) > 1700
    assert len(drawn[False]) > 150


@replay_algorithms
def test_bursts_log_both_losses_for_each_group_of_updates(member):
    pace = {"total_steps": 600, "steps_per_round": 300, "updates_per_round": 30}
    run = runs.train(
        member.make(),
        member.classic,
        held_out=[[50, 150]],
        max_updates_per_item=10,
        callbacks=[rl.TrainingLog(300, every_updates=10)],
        **pace,
    )
    training, validation = (runs.curves(run)[f"{group}/loss"] for group in ("train", "val"))
    assert [step for step, _ in training] == [step for step, _ in validation]
    assert len({step for step, _ in training}) == 6
    assert np.isfinite(validation).all()


def test_validation_leaves_batch_statistics_alone():
    model = small_dqn(encoder=NoisyEncoder)
    run = runs.train(model, "CartPole-v1", held_out=[[0, 50]], total_steps=320)
    assert "val/loss" in runs.curves(run)
    counts = [x for name, x in model.online.named_buffers() if name.endswith("num_batches_tracked")]
    assert counts == [model.clock.updates]


def test_held_out_steps_are_the_same_after_a_resume_and_cannot_change():
    def run(name, *callbacks, held_out=((20, 60),)):
        buffer = rl.PrioritizedReplayBuffer(300)
        watchers = [rl.Diagnostics(50), rl.TrainingLog(50, every_updates=4), *callbacks]
        settings = {"run_dir": name, "ckpt_path": "last", "max_updates_per_item": 4}
        held_out = [list(pair) for pair in held_out]
        runs.train(
            small_dqn(),
            "CartPole-v1",
            buffer=buffer,
            held_out=held_out,
            total_steps=320,
            callbacks=watchers,
            **settings,
        )
        return buffer

    run("stopped", runs.StopAfter(15))
    with pytest.raises(rl.UsageError, match=r"data\.held_out"):
        run("stopped", held_out=[(0, 9)])
    assert run("stopped").drawable(held_out_sampler("default")) == 40
    run("straight")
    runs.assert_same_run("straight", "stopped")


@pytest.mark.parametrize("held_out", ["yes", [[0, 1000]], [[5, 2]], [[900, 1100]], [5]])
def test_ranges_that_make_no_sense_are_refused(held_out):
    with pytest.raises(rl.UsageError, match=r"data\.held_out"):
        runs.train(small_dqn(), "CartPole-v1", held_out=held_out)
