"""What a learner is given of several agents' turns."""

from dataclasses import replace

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.buffers.reading.sequences import STATE
from lightning_rl.core import nested
from tests.support.algorithms import small_dqn, small_ppo
from tests.support.runs import StopAfter, assert_same_run, clock, episodes, train
from tests.support.tiny_games import Nim, Relay, take_one


class Kept(rl.Listener):
    def __init__(self):
        self.pieces = []

    def on_steps(self, trainer, steps):
        self.pieces.append(vars(steps))

    @property
    def steps(self):
        return rl.Steps(**nested.join(self.pieces, np.concatenate))


def collected(env, model=None, **data):
    kept, model = Kept(), model or small_dqn(gamma=0.5, epsilon=1.0)
    run = train(model, env, callbacks=[kept], **{"total_steps": 200, "warmup_steps": 160} | data)
    return kept.steps, run


def test_a_losers_reward_reaches_its_last_move():
    steps, run = collected(rl.EnvConfig(Nim, num_envs=3))
    left, taken = steps.obs["observation"][:, 0], steps.action + 1
    wins, loses = left == taken, steps.terminated & (left > taken)
    assert loses.sum() == wins.sum() > 20
    assert np.array_equal(steps.reward, 1.0 * wins - loses)
    # Any other step ends at the same agent's next turn, after the other's move.
    goes_on = ~steps.terminated
    assert set((left - taken - steps.next_obs["observation"][:, 0])[goes_on]) == {1, 2}
    assert np.array_equal(steps.obs["agent"], steps.stream % 2)
    assert np.array_equal(steps.action_mask[:, 1], left >= 2)
    assert clock(run)["steps"] == len(steps.reward)


def test_an_opponents_steps_are_neither_learned_from_nor_counted_nor_scored():
    steps, run = collected(Nim, agents={"fixed": {"first": take_one}})
    assert set(steps.obs["agent"]) == {1}
    assert set(steps.obs["observation"][:, 0]) == {3, 1}
    assert clock(run)["steps"] == len(steps.reward)
    assert {(x["return"], x["return_first"]) for x in episodes(run)} == {(1, -1), (-1, 1)}


@pytest.mark.parametrize("team", [False, True])
def test_an_agent_that_has_left_is_in_no_mean_and_is_credited_in_a_team(team):
    model = small_dqn(gamma=0.5, epsilon=1.0)
    steps, run = collected(Relay, model, agents={"team": team})
    agent, played = steps.obs["agent"], len(episodes(run))
    assert np.bincount(agent) // played == pytest.approx([1, 4, 2])
    assert model.online.encoder.stages[0].moments[1].count == len(agent)
    scout = steps.take(agent == 0)
    assert scout.terminated.all()
    # The team's mean reward is 12 / 3, and it comes three ticks after the scout's own.
    assert np.array_equal(scout.reward, (scout.action == 2) * team * 4 * 0.5**3)
    assert set(steps.reward[agent == 2]) == {0, 4 * team}
    assert set(steps.action[agent > 0]) == {0, 1}
    assert {x["return"] for x in episodes(run)} == {0, 4}


def test_an_agent_that_never_takes_part_is_not_in_the_return():
    class Spare(Relay):
        possible_agents = (*Relay.possible_agents, "spare")

    assert {x["return"] for x in episodes(collected(Spare)[1])} == {0, 4}


def test_joint_steps_hold_every_seat_of_each_tick():
    class Joint(rl.DQN):
        def needs(self):
            return replace(super().needs(), joint=True)

    steps, run = collected(Relay, Joint(hidden_sizes=[4]), warmup_steps=400)
    moved, moves_next = steps.valid.reshape(-1, 3), steps.extras["moves_next"].reshape(-1, 3)
    assert moved[:4].tolist() == [[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1]]
    assert moves_next[:4].tolist() == [[0, 1, 0], [0, 1, 1], [0, 1, 1], [0, 0, 0]]
    assert steps.terminated[:12].tolist() == [0] * 9 + [1] * 3
    assert set(steps.reward[steps.terminated]) == {0, 4}
    assert clock(run)["steps"] == moved.sum()


def test_a_memory_stands_still_while_its_agent_waits():
    model = small_ppo(memory="gru", sequence_length=4, lr=0.0, normalize_observations=False)
    steps, _ = collected(rl.EnvConfig(Nim, num_envs=3, kwargs={"stones": 9}), model)
    state = steps.extras[STATE]
    after = model.remember(*model.tensors((steps.obs, state)))[1].detach().numpy()
    for rows in steps.by_time(6).T:
        rows = rows[rows >= 0]
        expected = np.where(steps.terminated[rows[:-1], None], 0, after[rows[:-1]])
        np.testing.assert_allclose(state[rows[1:]], expected, atol=1e-6)


def test_a_failed_episode_is_cut_at_the_last_known_outcome():
    env = rl.EnvConfig(Relay, num_envs=2, kwargs={"fails_in": 9}, max_restarts=9)
    steps, _ = collected(env, agents={"team": True})
    cut = steps.take(steps.truncated & ~steps.terminated)
    assert len(cut.reward) >= 2
    assert set(cut.obs["agent"]) == {1}
    assert set(cut.next_obs["observation_1"][:, 0]) == {2}


@pytest.mark.parametrize(
    ("model", "env", "agents"),
    [
        (lambda: small_dqn(n_step=3), Relay, {"team": True}),
        (small_ppo, "classic/tictactoe-v3", {"fixed": {"player_2": "random"}}),
        (
            lambda: small_ppo(memory="gru", sequence_length=4, critic_keys=["state"]),
            "mpe/simple_speaker_listener-v4",
            {"team": True},
        ),
    ],
)
def test_a_resume_is_exact(model, env, agents, caplog):
    given = {"total_steps": 240, "ckpt_path": "last", "agents": agents}
    env = rl.EnvConfig(env, num_envs=2)
    train(model(), env, run_dir="straight", **given)
    train(model(), env, run_dir="stopped", callbacks=[StopAfter(6)], **given)
    train(model(), env, run_dir="stopped", **given)
    assert_same_run("straight", "stopped")
    assert "exact" not in caplog.text


@pytest.mark.slow
def test_workers_give_the_same_run():
    for workers in (0, 1):
        env = rl.EnvConfig(Relay, num_envs=2, workers=workers)
        train(small_ppo(critic_keys=["state"]), env, run_dir=f"w{workers}", total_steps=100)
    assert episodes("w0") == episodes("w1")
