"""A team's rows as one step, for an algorithm that learns from joint actions."""

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.records import Steps
from lightning_rl.training.agents.ledgers import MOVES_NEXT

# The keys of a team's observation: all its agents' rows [A, ...], and who of them acts [A].
ROWS, ACTS = "rows", "acts"


def joint_steps(steps: Steps, agents: int) -> Steps:
    """Turn whole ticks [M * A, ...] into the steps [M, A, ...] of their tables.

    The team's episode is over once none of it is left, even if fixed agents play on.
    """
    by_table = nested.map_leaves(lambda x: x.reshape(-1, agents, *x.shape[1:]), vars(steps))
    rows = Steps(**by_table)
    acts, acts_next = rows.valid, rows.extras[MOVES_NEXT]
    return Steps(
        obs={ROWS: rows.obs, ACTS: acts},
        action=rows.action,
        reward=rows.reward[:, 0],
        next_obs={ROWS: rows.next_obs, ACTS: acts_next},
        terminated=rows.terminated[:, 0] | ~np.any(acts_next, axis=1),
        truncated=rows.truncated[:, 0],
        action_mask=rows.action_mask,
        next_action_mask=rows.next_action_mask,
        valid=np.any(acts, axis=1),
        stream=rows.stream[:, 0] // agents,
    )
