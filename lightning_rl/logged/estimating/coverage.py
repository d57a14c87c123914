"""Whether the logs show what a policy would do, in the states that it would get into.

It is not enough to ask the policy in the logged states. Each of its actions may have been tried
there, though never one after another, and it is the run of them that boils the tank over. So its
episodes are pieced together from the nearest logged steps (Fonteneau et al., 2013).
"""

import numpy as np
import torch
from torch import Tensor

from lightning_rl.core import nested
from lightning_rl.logged.estimating.episodes import Episodes
from lightning_rl.logged.estimating.points import Act, Points

_STEPS, _FEWEST_WALKS, _MOST_WALKS, _LONGEST_WALK = 3200, 16, 256, 1000
# A step is covered if a logged one is as near as logged steps are to those of other episodes: this
# multiple of that quantile of their distances, or else the least reach.
_MULTIPLE, _QUANTILE, _LEAST_REACH = 1.5, 0.95, 0.35
# Half the distance between two discrete actions.
_MOST_ACTION_REACH = 1.0
# Up to this many reaches away, a step counts in part.
_NEAR_MISS = 1.5
_PROBES = 256
# The share of its distance from the logged step that a walk keeps. A steady push away from the logs
# then adds up, and the errors of piecing together do not.
_KEPT = 0.95


def coverage_of(episodes: Episodes, act: Act, rng: np.random.Generator) -> float:
    """Return the share of the policy's steps that are like a logged one, in state and action."""
    steps, points = episodes.steps, Points(episodes)
    states, actions = _tensor(points.states(steps.obs)), _tensor(points.actions(steps.action))
    state_reach, action_reach = _reaches(states, actions, episodes.numbers, rng)
    longest = min(int(episodes.horizons.max()), _LONGEST_WALK)
    chosen = rng.integers(
        len(episodes), size=np.clip(_STEPS // longest, _FEWEST_WALKS, _MOST_WALKS)
    )
    left = episodes.horizons[chosen].clip(max=longest)
    obs, mask = nested.take_rows((steps.obs, steps.action_mask), episodes.firsts[chosen])
    # A walk takes no logged step twice, or it would repeat that step's noise as a steady push.
    covered, is_used = [], np.zeros((len(left), len(states)), bool)
    while len(left):
        to_states = torch.cdist(_tensor(points.states(obs)), states) / state_reach
        to_actions = torch.cdist(_tensor(points.actions(act(obs, mask))), actions) / action_reach
        nearest = torch.maximum(to_states, to_actions).amin(dim=1).numpy()
        covered.append(np.interp(nearest, [1, _NEAR_MISS], [1, 0]))
        # Of logged steps that are equally near, any may follow.
        ties = 0.05 * rng.random(is_used.shape, np.float32)
        rows = np.where(is_used, np.inf, to_states.hypot(to_actions).numpy() + ties).argmin(axis=1)
        is_used[np.arange(len(rows)), rows] = True
        obs = nested.join([obs, *nested.take_rows((steps.obs, steps.next_obs), rows)], _moved)
        mask, left = nested.take_rows(steps.next_action_mask, rows), left - 1
        goes_on = episodes.continues[rows] & (left > 0)
        obs, mask, left, is_used = nested.take_rows((obs, mask, left, is_used), goes_on)
    return float(np.concatenate(covered).mean())


def _reaches(
    states: Tensor, actions: Tensor, episode: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """Return how near a logged state must be, and how near its action."""

    def reach(distances: Tensor) -> float:
        usual = np.quantile(distances.amin(dim=1).numpy(), _QUANTILE, method="lower")
        return max(_MULTIPLE * float(usual), _LEAST_REACH)

    rows = rng.integers(len(states), size=_PROBES)
    is_own = torch.from_numpy(episode[rows, None] == episode)
    to_states = torch.cdist(states[rows], states).masked_fill(is_own, torch.inf)
    is_far = to_states > (state_reach := reach(to_states))
    to_actions = torch.cdist(actions[rows], actions).masked_fill(is_far, torch.inf)
    return state_reach, min(reach(to_actions[~is_far.all(dim=1)]), _MOST_ACTION_REACH)


def _moved(leaves: list[np.ndarray]) -> np.ndarray:
    own, logged, following = leaves
    return following + _KEPT * (own - logged) if own.dtype.kind == "f" else following


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).float()
