"""The update path against torch's own optimizers, and its compiled form against the eager one."""

import copy
from unittest.mock import patch

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.precision import MixedPrecision
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.training.update.optimizers import Stepper
from tests.support import runs, tiny_envs
from tests.support.algorithms import (
    ActorCritic,
    NoisyEncoder,
    small_branching,
    small_dqn,
    small_ppo,
    small_rainbow,
    small_sac,
)
from tests.support.runs import train

OPTIMIZERS = [
    ("adam", {"eps": 1e-4, "betas": [0.8, 0.9], "weight_decay": 0.1}),
    ("adamw", {"weight_decay": 0.1, "amsgrad": True}),
    ("radam", {"eps": 1e-4, "betas": [0.8, 0.9], "weight_decay": 0.1}),
    ("rmsprop", {"momentum": 0.5, "centered": True, "eps": 0.01}),
    ("sgd", {}),
    ("sgd", {"momentum": 0.9, "nesterov": True}),
]


@pytest.mark.parametrize("as_compiled", [False, True])
@pytest.mark.parametrize(("name", "kwargs"), OPTIMIZERS)
def test_a_stepper_does_what_torchs_optimizer_does(name, kwargs, as_compiled):
    ours, theirs = (torch.nn.Parameter(torch.ones(5, 3)) for _ in "ab")
    stepper = Stepper(rl.OptimizerSpec(name, kwargs=kwargs).build([ours]))
    reference = type(stepper.optimizer)([theirs], **kwargs)
    for lr in (0.1, 0.05, 0.2) * 3:  # RAdam adapts from its sixth step on.
        theirs.grad, reference.param_groups[0]["lr"] = torch.randn(5, 3), lr
        stepper.set_lr(lr)
        with torch.no_grad(), patch("torch.compiler.is_compiling", return_value=as_compiled):
            stepper.step([theirs.grad.clone()])
        reference.step()
    assert_close(ours, theirs)


@pytest.mark.slow
@runs.needs_compiler
@pytest.mark.parametrize(("name", "kwargs"), OPTIMIZERS)
def test_a_compiled_step_stays_on_the_weights_device(name, kwargs):
    weight = torch.nn.Parameter(torch.ones(5, 3, device="meta"))
    stepper = Stepper(rl.OptimizerSpec(name, kwargs=kwargs).build([weight]))
    with torch.no_grad():
        torch.compile(stepper.step, backend="eager", fullgraph=True)([torch.ones_like(weight)])
    moments = [x for key, x in stepper.optimizer.state[weight].items() if key != "step"]
    assert {x.device.type for x in (weight, *moments)} == {"meta"}


class Weights(pl.Callback):
    """Keeps the weights from before and after the run."""

    def on_train_start(self, trainer, module):
        self.before = copy.deepcopy(module.state_dict())

    def distance_moved(self, module):
        moves = [
            (x - self.before[key]).flatten()
            for key, x in module.named_parameters()
            if x.requires_grad
        ]
        return torch.cat(moves).norm().item()


def half_precision(scale=1024.0):
    scaler = torch.amp.GradScaler("cpu", init_scale=scale, growth_interval=7)
    return {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)]}


@pytest.mark.parametrize("trainer", [dict, half_precision, lambda: {"precision": "bf16-mixed"}])
@pytest.mark.parametrize("limit", [0.01, None])
def test_clipping_sees_the_true_gradient(trainer, limit):
    def distance(limit, trainer):
        model, weights = small_dqn(optimizer="sgd", lr=1.0, max_grad_norm=limit), Weights()
        train(
            model,
            "CartPole-v1",
            total_steps=64,
            updates_per_round=1,
            callbacks=[weights],
            trainer=trainer,
        )
        return weights.distance_moved(model)

    assert distance(limit, trainer()) == pytest.approx(limit or distance(1e6, {}), rel=0.02)


def test_an_overflow_skips_the_update_and_lowers_the_scale():
    model, weights, trainer = small_dqn(), Weights(), half_precision(2.0**40)
    train(
        model,
        "CartPole-v1",
        total_steps=64,
        updates_per_round=2,
        callbacks=[weights],
        trainer=trainer,
    )
    assert (weights.distance_moved(model), trainer["plugins"][0].scaler.get_scale()) == (0, 2.0**38)


def test_a_run_with_a_scaler_resumes_exactly():
    def run(name, *callbacks):
        settings = {"run_dir": name, "ckpt_path": "last", "callbacks": callbacks}
        return train(
            small_dqn(), "CartPole-v1", total_steps=320, trainer=half_precision(), **settings
        )

    run("stopped", runs.StopAfter(9))
    runs.assert_same_run(run("straight"), run("stopped"))


def test_each_update_of_an_item_sees_the_last_ones_weights_in_bf16():
    outputs = []

    class Probe(rl.DQN):
        def q_loss(self, batch):
            outputs.append(self.online(torch.ones(1, 4)).sum().item())
            return super().q_loss(batch)

        def losses(self):  # The last layer stays in float32, so leave it out.
            return {
                "q": rl.LossSpec(
                    self.q_loss, self.online.head.layers[0].parameters(), self.optimizer_spec
                )
            }

    train(Probe(lr=0.1), "CartPole-v1", total_steps=64, trainer={"precision": "bf16-mixed"})
    assert len(set(outputs)) == len(outputs) == 8


def test_two_losses_train_only_their_own_parameters_and_are_logged_apart():
    model, weights = ActorCritic(lr=0.0), Weights()
    run = train(model, "Pendulum-v1", total_steps=160, callbacks=[weights])
    moved = {
        key.split(".")[0]
        for key, x in model.named_parameters()
        if not torch.equal(x, weights.before[key])
    }
    assert moved == {"actor"}
    last = {tag: points[-1][1] for tag, points in runs.curves(run).items()}
    assert last["train/loss"] == pytest.approx(last["train/loss_critic"] + last["train/loss_actor"])
    assert (last["train/lr_critic"], last["train/lr_actor"]) == (0, pytest.approx(0.01))


BATCH_NORM = {"class_path": NoisyEncoder, "init_args": {"dropout": 0.0}}
LR = rl.Schedule(2e-3, 1e-4, steps=200)


@pytest.mark.parametrize(
    ("make", "env", "updates", "trainer"),
    [
        (lambda **x: small_dqn(lr=LR, max_grad_norm=0.1, **x), "CartPole-v1", 2, dict),
        (
            lambda **x: small_dqn(
                lr=LR, optimizer="rmsprop", target_tau=0.1, encoder=BATCH_NORM, **x
            ),
            "CartPole-v1",
            1,
            dict,
        ),
        (
            lambda **x: small_dqn(optimizer="adamw", dueling=True, **x),
            tiny_envs.MaskTrap,
            1,
            half_precision,
        ),
        (lambda **x: small_dqn(lr=LR, optimizer="radam", **x), "CartPole-v1", 2, dict),
        (lambda **x: small_rainbow(lr=LR, optimizer="sgd", **x), "CartPole-v1", 1, dict),
        (lambda **x: small_branching(lr=LR, dueling=True, **x), tiny_envs.Dials, 1, dict),
        (lambda **x: small_ppo(lr=LR, epochs=1, clip_range=LR, **x), tiny_envs.Buttons, None, dict),
    ],
    ids=[
        "unrolled",
        "batch_norm",
        "masks_and_scaler",
        "radam",
        "rainbow",
        "branching",
        "ppo",
    ],
)
@runs.traced
def test_compiled_and_eager_updates_agree(make, env, updates, trainer):
    assert_compiled_agrees(make, env, updates, trainer)


@pytest.mark.slow
@pytest.mark.long
@runs.needs_compiler
def test_so_do_those_that_are_built_for_several_losses_and_optimizers():
    assert_compiled_agrees(
        lambda **x: small_sac(lr=LR, normalize_observations=True, **x), "Pendulum-v1", 1, dict
    )


def assert_compiled_agrees(make, env, updates, trainer):
    eager, compiled = (
        train(
            make(compile=flag), env, total_steps=160, updates_per_round=updates, trainer=trainer()
        )
        for flag in (False, True)
    )
    tolerance = {"atol": 2e-3 if trainer is half_precision else 1e-5, "rtol": 1e-4}
    assert_close(*(runs.checkpoint(run)["state_dict"] for run in (compiled, eager)), **tolerance)
    assert runs.curves(compiled)["train/loss"][0] == pytest.approx(
        runs.curves(eager)["train/loss"][0], rel=1e-2
    )


@runs.traced
def test_a_compiled_loss_that_reads_the_clock_is_an_error_and_not_a_stale_value():
    class ReadsClock(rl.DQN):
        def q_loss(self, batch):
            return rl.Loss(self.online(batch.obs).mean() * (2 if self.clock.steps > 200 else 1))

    with pytest.raises(rl.RunError, match="Python values that change"):
        train(
            ReadsClock(compile=True, hidden_sizes=[]),
            "CartPole-v1",
            total_steps=3000,
            updates_per_round=1,
        )


def test_without_a_compiler_the_tuned_path_says_so_and_the_eager_one_trains(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(rl.UsageError, match=r"needs a C\+\+ compiler"):
        train(small_dqn(compile=True), "CartPole-v1")
    assert not list(tmp_path.iterdir())
    assert runs.clock(train(small_dqn(), "CartPole-v1", total_steps=64))["updates"] == 8
