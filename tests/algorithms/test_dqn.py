import pytest
import torch
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, ROSTER, small_dqn
from tests.support.tiny_envs import one_hot


@pytest.mark.parametrize(
    ("settings", "target", "loss"),
    [
        # Q(s, 1) = 2. At s', online gives (3, 1) and the target network (4, 10).
        ({"double": True, "loss": "huber"}, 1 + 0.5 * 4, 0.25 * 0.5),
        ({"double": False, "loss": "huber"}, 1 + 0.5 * 10, 0.25 * 3.5),
        ({"double": False, "loss": "mse"}, 1 + 0.5 * 10, 0.25 * 16),
    ],
)
def test_the_loss_by_hand(settings, target, loss):
    model = rl.DQN(hidden_sizes=[], dueling=False, **RAW | settings)
    model.build_for(rl.Spaces(spaces.Box(0, 1, (2,)), spaces.Discrete(2)))
    for network, table in [
        (model.online, [[0, 3], [2, 1]]),
        (model.target.network, [[7, 4], [7, 10]]),
    ]:
        weights = {"weight": torch.tensor(table).float(), "bias": torch.zeros(2)}
        network.head.layers[0].load_state_dict(weights)
    fields = ([[1.0, 0.0]], [1], [1.0], [[0.0, 1.0]], [0.5], [0.25], [0])
    result = model.q_loss(rl.Batch(*map(torch.tensor, fields)))
    assert (result.value.item(), result.errors.tolist()) == (loss, [target - 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"double": False, "loss": "mse"},
        {"dueling": False, "normalize_layers": False, "center_rewards": False},
        {"target_tau": 0.1},
        {"optimizer": "rmsprop", "lr": 2e-3},
        {"optimizer": "sgd", "optimizer_kwargs": {"momentum": 0.9}, "lr": 2e-2},
        {"optimizer": "adamw", "max_grad_norm": None},
        {"trainer": {"precision": "bf16-mixed"}},
    ],
    ids=str,
)
def test_each_option_finds_the_true_values(settings):
    env = rl.EnvConfig(factory=tiny_envs.make_two_loops)
    policy = runs.learned_policy(ROSTER["dqn"], env, total_steps=2000, **settings)
    assert [policy.value(one_hot(state, 2)) for state in (0, 1)] == approx([10, 0], abs=0.2)


def test_the_target_is_copied_only_when_the_steps_pass_a_multiple():
    changes = []

    class Watch(rl.Listener):
        seen = None

        def on_train_batch_start(self, trainer, module, *_):
            weights = next(module.target.parameters()).clone()
            if self.seen is not None and not torch.equal(weights, self.seen):
                assert torch.equal(weights, next(module.online.parameters()))
                changes.append(module.clock.steps)
            self.seen = weights

    model = small_dqn(target_sync_steps=100)
    runs.train(model, "CartPole-v1", total_steps=400, max_updates_per_item=3, callbacks=[Watch()])
    assert changes == [112, 208, 304, 400]


@pytest.mark.parametrize("space", ["far_off", "bool_grid"])
def test_normalisation_travels_with_the_policy(space):
    env = rl.EnvConfig(factory=tiny_envs.Guess, kwargs={"space": space})
    settings = {"normalize_observations": True, "channels": "none"}
    policy = runs.learned_policy(ROSTER["dqn"], env, total_steps=480, **settings)
    assert [policy.act(tiny_envs.SHOWN[space][1](coin)) for coin in (0, 1)] == [0, 1]
