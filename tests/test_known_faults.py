"""Faults reported against other RL trainers, each as a small scenario with its right result.

Gamma is 0.9. The faults of replay alone are in `buffers/`, and those of configs in `cli/`.
"""

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils.data import DataLoader

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import (
    RAW,
    ROSTER,
    NoisyEncoder,
    continuous_algorithms,
    discrete_algorithms,
    every_algorithm,
    with_cases,
)
from tests.support.features import FEATURES
from tests.support.runs import learned_policy, train, weight_bytes
from tests.support.tiny_envs import one_hot


def test_every_shipped_algorithm_is_on_the_roster():
    exported = [getattr(rl, name) for name in rl.__all__]
    shipped = {x for x in exported if isinstance(x, type) and issubclass(x, rl.Algorithm)}
    bases = {rl.Algorithm, rl.OnPolicyAlgorithm, rl.RandomAgent}
    shipped -= {rl.QMIX}  # The roster's tasks have one agent, and it needs a team.
    assert shipped - bases <= {type(member.make()) for member in (ROSTER | FEATURES).values()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_a_time_limit_is_not_a_termination(name):
    """A baseline alone would give this value, so there is none."""
    env = ROSTER[name].tiny(tiny_envs.Tiny, limit=5)
    policy = learned_policy(ROSTER[name], env, total_steps=3000, center_rewards=False)
    assert policy.value(np.ones(1)) == approx(1 / (1 - 0.9), abs=0.1)


ENDS = ("num_envs", "n_step", "limit"), [(1, 1, 3), (4, 1, 3), (1, 3, 2), (4, 3, 4)]


@with_cases(*ENDS, only=lambda member: not member.on_policy)
def test_replay_bootstraps_at_a_time_limit_and_carries_nothing_over_it(
    member, num_envs, n_step, limit
):
    """That each algorithm then learns the true values is tested in `tasks/test_scales.py`."""
    env, replay = member.tiny(tiny_envs.TwoLoops, num_envs, limit=limit), member.replay(96)
    train(model := member.make(gamma=0.9, n_step=n_step), env, total_steps=96, **replay)
    batch = runs.stored(replay["buffer"], model)
    lengths = np.minimum(n_step, limit - np.arange(96) // num_envs % limit)
    if next(iter(model.losses().values())).follows:  # Another objective's action cuts a window too.
        lengths = np.minimum(lengths, np.round(np.log(batch.discount) / np.log(0.9)))
    assert set(batch.obs[:, 0]) == {0, 1}
    np.testing.assert_equal(batch.next_obs, batch.obs)
    assert batch.discount == approx(0.9**lengths)
    assert batch.reward.ravel() == approx(batch.obs[:, 0] * (1 - 0.9**lengths) / 0.1)


@pytest.mark.slow
@with_cases(*ENDS, only=lambda member: member.on_policy)
def test_so_does_a_rollout(member, num_envs, n_step, limit):
    env = member.tiny(tiny_envs.TwoLoops, num_envs, limit=limit)
    policy = learned_policy(member, env, n_step=n_step)
    assert [policy.value(one_hot(state, 2)) for state in (0, 1)] == approx([10, 0], abs=0.15)


@pytest.mark.slow
@with_cases(["n_step"], [[1], [10], [3]])
def test_n_step_windows_start_at_their_observation_and_discount_every_step(member, n_step):
    policy = learned_policy(member, member.tiny(tiny_envs.Chain), n_step=n_step, total_steps=1200)
    values = [policy.value(one_hot(state, 6)) for state in range(5)]
    assert values == approx([0.9 ** (4 - state) for state in range(5)], abs=0.02)


@every_algorithm
def test_a_reset_is_not_a_step(member):
    run = train(member.make(), member.tiny(tiny_envs.Tiny, 4, limit=3), total_steps=240)
    rows = runs.episodes(run)
    assert [(row["return"], row["length"]) for row in rows] == [(3, 3)] * 80
    assert [row["step"] for row in rows] == [12 * (1 + i // 4) for i in range(80)]


@pytest.mark.slow
@every_algorithm
@pytest.mark.parametrize(
    ("plain", "awkward"),
    [({}, {"reuse": True}), ({"keys": "fixed"}, {"keys": "shuffled"})],
    ids=["reused_array", "key_order"],
)
def test_how_an_observation_is_handed_over_does_not_matter(member, plain, awkward):
    first, second = (
        train(member.make(), member.tiny(tiny_envs.Walk, 2, **kwargs), total_steps=96)
        for kwargs in (plain, awkward)
    )
    assert weight_bytes(first) == weight_bytes(second)


@discrete_algorithms
def test_an_action_spaces_start_is_respected(member):
    policy = learned_policy(member, tiny_envs.Offset, total_steps=400)
    assert policy.act(np.ones(1)) == -1


@pytest.mark.slow
@with_cases(
    ["space"],
    [[name] for name in tiny_envs.SHOWN if name != "far_off"],
    only=lambda member: not member.continuous,
)
def test_every_kind_of_observation_is_learned_from(member, space):
    settings = {"channels": "last"} if space == "cube" else {}
    env = member.tiny(tiny_envs.Guess, space=space)
    policy = learned_policy(member, env, total_steps=320, **settings)
    show = tiny_envs.SHOWN[space][1]
    assert [policy.act(show(coin)) for coin in (0, 1)] == [0, 1]


@discrete_algorithms
def test_an_image_whose_channels_could_be_first_or_last_asks_for_the_setting(member, tmp_path):
    with pytest.raises(rl.UsageError, match=r"\(10, 10, 10\).*model.channels"):
        train(member.make(), member.tiny(tiny_envs.Guess, space="cube"))
    assert not list(tmp_path.iterdir())


def test_replay_keeps_one_byte_a_pixel_inside_a_dict():
    member, buffer = ROSTER["dqn"], rl.PrioritizedReplayBuffer(1000)
    train(
        member.make(), member.tiny(tiny_envs.Guess, space="nested"), buffer=buffer, total_steps=96
    )
    obs = buffer.sample(4).obs
    assert (obs["camera"].dtype, obs["parts"][1]["x"].dtype) == (np.uint8, np.float64)
    assert buffer.state_dict()["arrays"]["states"].shape == (96, 8 * 8 * 3 + 8 + 8)


@pytest.mark.slow
@with_cases(
    ("fault", "field"),
    [("reward", "reward"), ("infinite", "reward"), ("observation", r"observation\['x'\]")],
)
def test_a_nan_from_the_environment_stops_the_run_before_a_checkpoint(member, fault, field):
    with pytest.raises(rl.RunError, match=rf"step 90: {field} is not finite"):
        train(
            member.make(),
            member.tiny(tiny_envs.Faulty, fault=fault, at=90),
            run_dir="run",
            callbacks=[rl.Checkpointer(every_steps=80)],
        )
    assert runs.clock("run")["steps"] == 80
    assert all(x.isfinite().all() for x in runs.checkpoint("run")["state_dict"].values())


@every_algorithm
def test_a_loss_that_overflows_stops_the_run_before_a_checkpoint(member):
    with pytest.raises(
        rl.RunError, match=r"(loss|priority) of '\w+' is not finite .* at step 1\d\d"
    ):
        train(
            member.make(lr=rl.Schedule(0, 1e30, steps=10**6), normalize_rewards=False),
            member.tiny(tiny_envs.Tiny, limit=5),
            run_dir="run",
            warmup_steps=100,
            callbacks=[rl.Checkpointer(every_steps=16)],
        )
    assert all(x.isfinite().all() for x in runs.checkpoint("run")["state_dict"].values())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss._replace(errors=loss.errors / 0), "priority of 'q' is not finite"),
        # The square root of 0 is finite, and its gradient is not.
        (lambda loss: loss._replace(value=(loss.value * 0).sqrt()), "weights .* are not finite"),
    ],
)
def test_so_do_priorities_and_weights_that_go_wrong_under_a_finite_loss(spoil, message):
    class Spoilt(rl.DQN):
        def q_loss(self, batch):
            return spoil(super().q_loss(batch))

    with pytest.raises(rl.RunError, match=f"{message} .* at step 64"):
        train(
            Spoilt(),
            "CartPole-v1",
            run_dir="run",
            updates_per_round=1,
            callbacks=[rl.Checkpointer(16)],
        )
    assert runs.clock("run")["steps"] == 48


@pytest.mark.slow
@every_algorithm
def test_a_larger_budget_continues_the_schedules(member):
    def run(name, total_steps):
        model = member.make(lr=rl.Schedule(1e-2, 1e-4, steps=375))
        replay = member.replay(125, beta_steps=375, updates_per_round=2)
        pace = {"total_steps": total_steps, "steps_per_round": 50}
        pace["callbacks"] = [rl.TrainingLog(250)]  # The end of a budget is logged too.
        return train(model, member.classic, run_dir=name, ckpt_path="last", **replay, **pace)

    run("resumed", 250)
    runs.assert_same_run(run("straight", 500), run("resumed", 500))


@pytest.mark.slow
@with_cases(["global_draws"], [[True], [False]])
def test_evaluation_does_not_change_training(member, global_draws):
    def run(every_steps):
        video = bool(every_steps) and not global_draws
        model = member.make(encoder=NoisyEncoder, normalize_observations=True)
        env = member.tiny(tiny_envs.GlobalDraws, limit=5) if global_draws else member.classic
        watchers = [rl.Evaluator(every_steps, 2, video=video, video_steps=3)]
        return train(
            model, env, total_steps=192, callbacks=[*watchers, rl.Diagnostics(every_steps)]
        )

    off, frequent = run(0), run(32)
    assert len(runs.curves(frequent)["eval/return"]) == 6
    assert weight_bytes(off) == weight_bytes(frequent)


@pytest.mark.slow
@discrete_algorithms
def test_the_mask_holds_in_acting_exploring_and_targets(member):
    policy = learned_policy(member, tiny_envs.MaskTrap, lr=2e-2, total_steps=3200, **RAW)
    if not member.on_policy:  # A state's value, unlike Q, has no choices for a mask to rule out.
        assert policy.value(one_hot(0, 2), [1, 1, 1]) == approx(0.9, abs=0.1)
    assert policy.act(one_hot(1, 2), action_mask=[1, 1, 1]) == 2
    assert policy.act(one_hot(1, 2), action_mask=[1, 1, 0]) in (0, 1)


@pytest.mark.slow
@continuous_algorithms
def test_actions_are_scaled_to_their_bounds(member):
    action = learned_policy(member, tiny_envs.Aim).act(np.ones(1))
    assert action[0] == approx(3, abs=0.3)
    assert action[1] == approx(50, abs=15)


@pytest.mark.slow
@every_algorithm
def test_steps_are_the_environments_however_many_optimizers_there_are(member):
    saves = []

    class CountSaves(rl.Listener):
        def on_save_checkpoint(self, trainer, module, checkpoint):
            saves.append(module.clock.steps)

    callbacks = [CountSaves(), rl.Checkpointer(every_steps=64)]
    env = member.tiny(tiny_envs.Tiny, limit=4)
    run = train(member.make(), env, total_steps=256, updates_per_round=1, callbacks=callbacks)
    assert saves == [64, 128, 192, 256]
    assert sum(row["length"] for row in runs.episodes(run)) == 256


@every_algorithm
def test_every_layer_learns_in_bf16(member):
    untrained, trained = member.make(), member.make()
    train(untrained, member.classic, total_steps=16)
    train(trained, member.classic, total_steps=160, trainer={"precision": "bf16-mixed"})
    for (name, before), after in zip(
        untrained.named_parameters(), trained.parameters(), strict=True
    ):
        is_unused = not after.requires_grad and not after.any()  # HyperAgent's last bias.
        assert ".prior." in f".{name}" or is_unused or not torch.equal(before, after), name


def test_loader_workers_are_refused_with_the_reason():
    with pytest.raises(rl.UsageError, match="stale copy of the buffer"):
        rl.RLDataModule("CartPole-v1", num_workers=2)

    class OwnLoader(rl.RLDataModule):
        def train_dataloader(self):
            return DataLoader(self.dataset, batch_size=None, num_workers=2)

    with pytest.raises(rl.UsageError, match="stale copy of the buffer"):
        rl.Trainer().fit(rl.DQN(), datamodule=OwnLoader("CartPole-v1", total_steps=100))
