"""For each family of Stable-Baselines3's policies, our algorithm with the same networks."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.algorithms.dqn import DQN
from lightning_rl.algorithms.ppo import PPO
from lightning_rl.algorithms.sac import SAC
from lightning_rl.algorithms.td3 import TD3
from lightning_rl.core.actions import middle_and_reach
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces
from lightning_rl.serving.sb3 import layers
from lightning_rl.serving.sb3.inputs import Inputs
from lightning_rl.serving.sb3.layers import Layer, Stack
from lightning_rl.serving.sb3.saved import Moments, SavedModel

A = TypeVar("A", bound=Algorithm)
# In the place of state-dependent exploration, where an action's bounds are ±1.
_PLAIN_LOG_STD = -1.0


class Conversion:
    """`module` is the result, and `left_behind` says what it lacks."""

    def __init__(self, saved: SavedModel, inputs: Inputs, returns: Moments | None) -> None:
        self._saved, self._inputs, self._returns = saved, inputs, returns
        self._has_sde = bool(saved["use_sde"])
        self.left_behind = ["State-dependent exploration. Draws get plain noise."] * self._has_sde
        converters = {"PPO": self._ppo, "SAC": self._sac, "TD3": self._td3, "DQN": self._dqn}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.module: Algorithm = converters[saved.family]()

    def _ppo(self) -> PPO:
        weights, space = self._saved.weights, self._saved.action_space
        if self._saved.options.get("squash_output"):
            raise UsageError("The model has squash_output=True, which our PPO has not.")
        shared = "mlp_extractor.shared_net"  # Until its release 1.8.
        actor = self._stack(shared, "mlp_extractor.policy_net", "action_net")
        critic = self._stack(shared, "mlp_extractor.value_net", "value_net")
        extractors = ["features_extractor"]
        is_shared = self._saved.options.get("share_features_extractor", True)
        if not is_shared and any(name.startswith("vf_features_extractor") for name in weights):
            extractors = ["pi_features_extractor", "vf_features_extractor"]
            actor, critic = layers.on_half(actor, 0), layers.on_half(critic, 1)
        model = self._built(
            PPO,
            extractors,
            hidden_sizes=layers.hidden_sizes(actor),
            value_sizes=layers.hidden_sizes(critic),
            activation=self._activation("Tanh", "ReLU").lower(),
        )
        weight, bias = actor[-1]
        if isinstance(space, Box):  # There actions are in the environment's units, and here ±1.
            middle, reach = (torch.tensor(x.ravel()).float() for x in middle_and_reach(space))
            reach = torch.where(reach > 0, reach, 1)
            actor[-1] = Layer(weight / reach[:, None], (bias - middle) / reach)
            log_std = _PLAIN_LOG_STD if self._has_sde else weights["log_std"] - reach.log()
            model.get_parameter("distribution.log_std")[:] = log_std
        elif isinstance(space, MultiBinary):  # There each has one logit, and here two.
            actor[-1] = Layer(*(torch.stack([0 * x, x], dim=1).flatten(0, 1) for x in actor[-1]))
        self._inputs.load(model.encoder, *extractors)
        layers.load_mlp(model.actor, actor)
        layers.load_mlp(model.critic, critic)
        return model

    def _sac(self) -> SAC:
        self._activation("ReLU")
        actor = self._stack("actor.latent_pi", "actor.mu")
        if self._has_sde and (limit := self._saved.options.get("clip_mean", 2.0)) > 0:
            actor[-1:] = layers.clamped(actor[-1], limit)
        weight, bias = mean = actor[-1]
        plain = Layer(0 * weight, torch.full_like(bias, _PLAIN_LOG_STD))
        actor[-1] = layers.joined(mean, plain if self._has_sde else self._stack("actor.log_std")[0])
        variables = self._saved.variables
        is_learned = "log_ent_coef" in variables
        temperature = variables["log_ent_coef"].exp() if is_learned else self._saved["ent_coef"]
        model = self._built(
            SAC,
            ["actor.features_extractor"],
            hidden_sizes=layers.hidden_sizes(actor, self._stack("critic.qf0")),
            temperature=max(float(temperature), 1e-12),
            learn_temperature=is_learned,
        )
        self._load(model.actor, "actor", actor)
        self._load_critics(model, outputs=2)
        self.left_behind.append(
            "A value of rewards alone. Until it is trained further, policy.value counts the "
            "entropy bonus too."
        )
        return model

    def _td3(self) -> TD3:
        self._activation("ReLU")
        sizes = layers.hidden_sizes(self._stack("actor.mu"), self._stack("critic.qf0"))
        model = self._built(TD3, ["actor.features_extractor"], hidden_sizes=sizes)
        for network, name in ((model.actor, "actor"), (model.target_actor.network, "actor_target")):
            self._load(network, name, self._stack(f"{name}.mu"))
        self._load_critics(model, outputs=1)
        return model

    def _dqn(self) -> DQN:
        self._activation("ReLU")
        model = self._built(
            DQN,
            ["q_net.features_extractor"],
            hidden_sizes=layers.hidden_sizes(self._stack("q_net.q_net")),
            epsilon=self._saved.number("exploration_rate"),
            dueling=False,
            normalize_layers=False,
        )
        for network, name in ((model.online, "q_net"), (model.target.network, "q_net_target")):
            self._load(network, name, self._stack(f"{name}.q_net"))
        return model

    def _built(self, algorithm: type[A], extractors: Sequence[str], **settings: Any) -> A:
        settings |= self._inputs.settings(*extractors) | {"gamma": self._saved.number("gamma")}
        model = algorithm(normalize_rewards=bool(self._returns), center_rewards=False, **settings)
        model.build_for(Spaces(self._inputs.space, self._saved.action_space))
        if self._returns and (scale := model.reward_scale) is not None:
            square, count = float(np.square(self._returns.deviation)), self._returns.count
            state = {"totals": [square * count, count, count, 1]}
            moments = {"moments.count": count, "moments.mean": 0, "moments.variance": square}
            given: dict[str, Any] = moments if model.on_policy else state
            scale.load_state_dict(
                {k: torch.tensor(x, dtype=torch.float64) for k, x in given.items()}
            )
        return model

    def _stack(self, *modules: str) -> Stack:
        return layers.stack_of(self._saved.weights, *modules)

    def _activation(self, default: str, *others: str) -> str:
        path = self._saved.class_option("activation_fn", f"torch.nn.{default}")
        if (name := path.rpartition(".")[2]) not in (default, *others) or "torch.nn" not in path:
            raise UsageError(
                f"The model's activation_fn is {name}, and our {self._saved.family} has only "
                f"{' and '.join([default, *others])}. So it cannot come along."
            )
        return name

    def _load(self, network: Any, name: str, stack: Stack) -> None:
        self._inputs.load(network.encoder, f"{name}.features_extractor")
        layers.load_mlp(network.head, stack)

    def _load_critics(self, model: SAC | TD3, outputs: int) -> None:
        """DDPG's one critic is taken twice, and so is an output where ours have two."""
        if self._stack("critic.qf2"):
            self.left_behind.append("The critics after the first two.")
        networks: dict[str, Any] = {"critic": model.critics, "critic_target": model.target.network}
        for name, critics in networks.items():
            first = self._stack(f"{name}.qf0")
            stacks = first, self._stack(f"{name}.qf1") or first
            self._inputs.load(critics.encoder, f"{name}.features_extractor")
            layers.load_members(
                critics.heads, [[*x[:-1], layers.joined(*[x[-1]] * outputs)] for x in stacks]
            )
