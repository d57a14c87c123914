"""Wrappers for games of two fighters and several stages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rl.core.errors import suggest
from lightning_rl.envs.wrappers.base import (
    Env,
    Info,
    ResetResult,
    StepResult,
    Wrapper,
    dict_parts,
    learning_reward,
)
from lightning_rl.settings import checks

_SIDES = ("own", "opp")


class StageBonus(Wrapper):
    """On `info[flag]`, adds `bonus` times the stages cleared to the reward that is learned from.

    The counter `obs[key]` starts at 1 and has already advanced by then. With `replace`, the bonus
    takes the place of that step's reward.

    Examples:
        >>> bonus = {"class_path": rl.StageBonus, "init_args": {"bonus": 50}}
        >>> env = rl.EnvConfig("diambra/kof98umh", wrappers=[bonus])
    """

    def __init__(
        self,
        env: Env,
        bonus: float = 100.0,
        replace: bool = False,
        key: str = "stage",
        flag: str = "stage_done",
    ) -> None:
        super().__init__(env)
        dict_parts(env, key)
        self._bonus, self._replace = checks.number("bonus", bonus), checks.flag("replace", replace)
        self._key, self._flag = key, flag

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if info.get(self._flag):
            bonus = self._bonus * (_number(obs[self._key]) - 1)
            learned = bonus if self._replace else learning_reward(reward, info) + bonus
            info = info | {"learning_reward": learned, "stage_bonus": bonus}
        return obs, reward, terminated, truncated, info


class HitLog(Wrapper):
    """Reports each hit and stage bonus as an event, which a run writes to `events.jsonl`.

    It goes after `OwnAndOpponent`, and before any scaling. An event has both fighters' `variables`
    after the step. The stage and the characters are from before it, as the blow that ends a round
    may already show the next ones. Names come from the environment's `character_names`.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.HitLog(rl.OwnAndOpponent(env), variables=["score"])
    """

    def __init__(self, env: Env, variables: Sequence[str] = ("wins", "health")) -> None:
        super().__init__(env)
        fighter: Any = dict_parts(env, *_SIDES)["own"]
        self._variables = checks.names("variables", variables)
        for name in self._variables:
            if name not in fighter.keys():  # noqa: SIM118
                raise ValueError(f"a fighter has no {name!r}. {suggest(name, fighter.keys())}")
        has_names = env.has_wrapper_attr("character_names")
        self._names = list(env.get_wrapper_attr("character_names")) if has_names else []

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        self._bout = self._read_bout(obs)
        return obs, info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        bout, self._bout = self._bout, self._read_bout(obs)
        state = {"reward": float(reward), "learning_reward": float(learning_reward(reward, info))}
        kinds = ["hit"] * bool(reward) + ["stage_bonus"] * ("stage_bonus" in info)
        if kinds:
            state |= {
                f"{s}_{name}": _number(obs[s][name]) for s in _SIDES for name in self._variables
            }
            events = [{"event": kind} | bout | state for kind in kinds]
            info = info | {"events": [*info.get("events", ()), *events]}
        return obs, reward, terminated, truncated, info

    def _read_bout(self, obs: Any) -> Info:
        bout: Info = {"stage": _number(obs["stage"])} if "stage" in obs else {}
        for side in _SIDES:
            if "character" in obs[side]:
                bout[f"{side}_character"] = index = _number(obs[side]["character"])
                if self._names:
                    bout[f"{side}_name"] = self._names[index]
        return bout


def _number(value: Any) -> Any:
    return np.asarray(value).item()
