"""Q-learning for a team, whose agents act apart and learn together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.agents.seats import STATE
from lightning_rl.functional.exploration import best_legal, epsilon_greedy
from lightning_rl.functional.q_learning import best_action, td_loss, value_of
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.mixer import Mixer
from lightning_rl.networks.mlp import MLP
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target, predict
from lightning_rl.schedules import Schedule, ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.agents.joint import ACTS, ROWS
from lightning_rl.training.needs import Needs
from lightning_rl.training.update.losses import Loss, LossSpec


class TeamQ(nn.Module):
    """The agents' shared network, and the mixer of its values. `team` is as in `joint_steps`."""

    def __init__(self, agent: QNetwork, state_encoder: Encoder, mixer: Mixer) -> None:
        super().__init__()
        self.agent, self.state_encoder, self.mixer = agent, state_encoder, mixer

    def forward(self, team: Tree) -> Tensor:
        """Return each agent's values [B, A, actions]."""
        q: Tensor = self.agent(nested.map_leaves(lambda x: x.flatten(0, 1), team[ROWS]))
        return q.reshape(*team[ACTS].shape, -1)

    def state_of(self, team: Tree) -> Tensor:
        return self.state_encoder.forward(nested.map_leaves(lambda x: x[:, 0], team[ROWS]))

    def mix(self, team: Tree, state: Tensor, q: Tensor, *actions: Tensor) -> tuple[Tensor, ...]:
        """Return the team's value [B] of each joint action [B, A]. An absent agent adds nothing."""
        chosen = torch.stack([value_of(q, action) * team[ACTS] for action in actions], dim=1)
        return self.mixer.forward(state, chosen).unbind(dim=1)


class QMIX(ValueLearner):
    """QMIX (Rashid et al., 2018) with prioritized replay, for agents that act at the same time.

    Each agent acts by its own observation. Only the mixer, which joins their values into the
    team's, sees the state. A transition in replay and in `data.batch_size` is the whole team's.

    Paper: <https://arxiv.org/abs/1803.11485>

    Args:
        gamma: The discount.
        epsilon: Each agent's chance of a random action: a number or a schedule.
        target_sync_steps: Steps between copies to the target network.
        mixer_size: The units of the mixer's hidden layer.

    Examples:
        >>> model = rl.QMIX(gamma=0.99)
    """

    action_spaces = (Discrete,)
    critic_keys = (STATE,)
    default_pace: ClassVar = ValueLearner.default_pace | {"steps_per_round": 128}
    default_num_envs, default_total_steps = 8, 700_000

    online: TeamQ

    def __init__(
        self,
        *,
        gamma: float = 0.9,
        epsilon: ScheduleLike = Schedule(1.0, 0.05, steps=50_000),
        target_sync_steps: int = 1000,
        mixer_size: int = 32,
        roles: int = 8,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            gamma=gamma, epsilon=epsilon, target_sync_steps=target_sync_steps, roles=roles, **kwargs
        )
        self.mixer_size = checks.count("model.mixer_size", mixer_size)

    def needs(self) -> Needs:
        return replace(super().needs(), joint=True)

    def build(self, spaces: Spaces) -> None:
        if spaces.agents is None or spaces.agents.takes_turns:
            raise UsageError(
                "QMIX needs a PettingZoo environment whose agents act at the same time. For agents "
                "that take turns use the config mappo, and for one agent dqn."
            )
        (self.actions,) = discrete_counts(spaces.action)
        agent = QNetwork(
            self.make_encoder(for_acting=True),
            self.hidden_sizes,
            self.actions,
            dueling=self.dueling,
            layer_norm=self.normalize_layers,
        )
        encoder = self.make_encoder()
        mixer = Mixer(encoder.features, len(spaces.agents.names), self.mixer_size)
        self.online = TeamQ(agent, encoder, mixer)
        self.target = Target(self.online)
        # An agent's own values have no unit, so this follows the team's best value for `value`.
        self.state_value = MLP(encoder.features, [2 * self.mixer_size], 1, layer_norm=True)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return best_action(self.online.agent(obs), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.state_value.forward(self.online.state_encoder(obs)).squeeze(1)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        def best() -> np.ndarray:
            return best_legal(self.online.agent(self.tensors(obs)).numpy(force=True), action_mask)

        shape, epsilon = (len(episode_start), self.actions), self.epsilon.at(self.clock)
        return Actions(epsilon_greedy(self.rng, epsilon, best, shape=shape, mask=action_mask))

    def losses(self) -> dict[str, LossSpec]:
        parameters = [*self.online.parameters(), *self.state_value.parameters()]
        return {"q": LossSpec(self.q_loss, parameters, self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        online, obs = self.online, batch.obs
        q, state = online(obs), online.state_of(obs)
        chosen, best = online.mix(obs, state, q, batch.action, best_action(q, batch.action_mask))
        target = batch.reward + batch.discount * self._next_target(batch)
        loss, error = td_loss(chosen, target.detach(), weight=batch.weight, kind=self.loss)
        lag = self.state_value.forward(state.detach()).squeeze(1) - best.detach()
        return Loss(loss + lag.square().mean(), errors=error, metrics={"q": chosen.detach()})

    def _run_target(self, batch: Batch) -> Tensor:
        return self._target_values(batch.next_obs, batch.next_action_mask)[0]

    def gaps(self, obs: Tree, action_mask: Tensor | None, action: Tensor) -> Tensor:
        best, taken = self._target_values(obs, action_mask, action)
        return best - taken

    @torch.no_grad()
    def _target_values(self, team: Tree, mask: Any, *actions: Tensor) -> tuple[Tensor, ...]:
        """Return the target network's values [B] of the best joint action, and of `actions`."""
        target = cast(TeamQ, self.target.network)
        q = target(team)
        best = best_action(predict(self.online, team) if self.double_q else q, mask)
        return target.mix(team, target.state_of(team), q, best, *actions)
