"""The `Runner` of a batched simulator: a Gymnasium `VectorEnv`, in any autoreset mode."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder
from lightning_rl.core.errors import UsageError, describe
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.building.make import claim, close_env, make_copy
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.follower import Follower
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.envs.reading import readers
from lightning_rl.envs.reading.batched import Batched, Info, declared_mode, given_rows, layers
from lightning_rl.envs.reading.columns import BatchReader
from lightning_rl.envs.reading.readers import BadOutput
from lightning_rl.envs.reading.signals import read_signal_column, with_cost_in_info
from lightning_rl.envs.records import (
    ENV_ERRORS,
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    failure_of,
    idle_tick,
)
from lightning_rl.envs.runners.autoreset import (
    FinalObservationCheck,
    NextStepCheck,
    PartialReset,
    Starts,
)
from lightning_rl.envs.runners.restarts import rebuilt
from lightning_rl.envs.runners.restorable import AFTER_FAILURE, CODE_CHANGED, NOT_LOADED
from lightning_rl.envs.runners.tally import Tally
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.state.adapters import adapter_for
from lightning_rl.envs.state.saved_layers import SavedLayers
from lightning_rl.envs.state.seeding import Seeder
from lightning_rl.envs.timeout import limited

# Simulators add the row to the seed, and some keep the sum in 32 bits.
_SEEDS = 2**30
_NO_STATE = "the batched simulator has no state_dict and load_state_dict, and no adapter"


class VectorRunner:
    """The modes differ in what follows the step that ends a row's episode.

    Next step: the following step only resets that row, which is then idle. Same step: the row is
    reset at once, and its last observation is in `info`. Disabled: the runner resets it.
    """

    view: View

    def __init__(self, config: EnvConfig, env: Batched, seed: int = 0, number: int = 0) -> None:
        self._config, self.size, self._seed, self._number = config, env.num_envs, seed, number
        self._declared = declared_mode(env)
        self._mode = self._declared or AutoresetMode.NEXT_STEP
        self.has_idle_rows = self._mode is AutoresetMode.NEXT_STEP or config.max_restarts > 0
        self._read = BatchReader(env, config)
        self._decode = action_decoder(env.single_action_space, config.action_range, batched=True)
        self._tally = Tally(self.size, config.reward_weights)
        self._signal_columns = list(map(readers.column_name, config.signals))
        self._take(env)
        simulator = adapter_for(env.unwrapped)
        self._saves_itself = simulator is not None and simulator.mid_episode
        self._idle = np.zeros(self.size, bool)

    def start(self) -> None:
        global_generators.seed(self._seed)
        self._catch_up()
        self.reset(self._seed % _SEEDS)

    def reset(self, seed: int) -> None:
        everyone = np.ones(self.size, bool)
        try:
            self._seeder(seed)
            obs, info = self._reset(seed=seed)
            self.view = View(
                self._read.observations(obs), self._read.masks(info, everyone), everyone
            )
        except ENV_ERRORS as error:
            raise failure_of(error, "reset", f"seed={seed}") from error
        self._starts = Starts(self.view.obs, self.size)
        self._check_next_step = NextStepCheck(self._starts)
        self._idle = ~everyone
        self._tally.clear(everyone)

    def step(self, action: np.ndarray) -> Tick:
        tick, members = None, self._decode(action)
        self._follower.steps += 1
        self._follower.follow_schedules()  # Any row may begin an episode in this step.
        try:
            try:
                result = with_cost_in_info(self._step(members))
                readers.check_form(result, 5, readers.STEP_FORM)
                tick, ended = self._read_step(*result)
            except ENV_ERRORS as error:
                raise failure_of(error, "step", f"the actions {members!r}") from error
            if self._mode is AutoresetMode.DISABLED and tick.episodes:
                self._reset_rows(ended)
        except EnvFailure as failure:
            if not self._config.max_restarts:
                raise
            lost = dict(enumerate(self._tally.episodes(np.arange(self.size), finished=False)))
            restarts = self._restart(failure)
            return (tick or idle_tick(self.view))._replace(lost=lost, restarts=restarts)
        return tick

    def episode(self, row: int) -> Episode:
        """Return a row's episode so far."""
        return self._tally.episodes([row], finished=False)[0]

    def render(self) -> Any:
        pictures: Any = self.env.render()
        return None if pictures is None else pictures[0]

    def tell(self, message: Message) -> list[Answer]:
        return [self._follower.tell(message)]

    def close(self) -> None:
        close_env(self.env, self._config.step_timeout)

    def state_dict(self) -> list[dict[str, Any]]:
        state = {
            "view": tuple(self.view) if self._saves_itself else None,
            "idle": self._idle,
            "tally": self._tally.state_dict(),
            "layers": self._layers.save(),
            "generator": self.env.unwrapped._np_random if self._saves_itself else None,
            global_generators.KEY: global_generators.save(),
            "changes": self._follower.state_dict(),
            "unsaved": self._layers.unsaved()
            + [f"the batched {type(self.env.unwrapped).__name__}"] * (not self._saves_itself),
        }
        return [copy.deepcopy(state)]

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        require_same_split(states, 1)
        (state,) = states
        self._follower.load_state_dict(state.get("changes"))
        self.start()
        try:
            reason = self._load_layers(state)
        except ENV_ERRORS as error:
            reason = f"restoring it raised {describe(error)}"
        self._tally.load_state_dict(state["tally"])
        if reason is not None:
            lost = self._tally.episodes(np.arange(self.size), finished=False)
            self.start()
            return [LostEpisode(episode, reason) for episode in lost]
        self.view, self._idle = View(*state["view"]), state["idle"]
        global_generators.load(state[global_generators.KEY])
        return [None] * self.size

    def _take(self, env: Batched) -> None:
        claim(env)
        self.env, self._layers, self._seeder = env, SavedLayers(layers(env)), Seeder(env)
        self._follower = Follower(self._config, env)
        is_same_step = self._mode is AutoresetMode.SAME_STEP
        self._final_obs_check = FinalObservationCheck(env)
        step = self._final_obs_check.step if is_same_step else env.step
        self._step = limited(step, self._config.step_timeout)

    def _catch_up(self) -> None:
        self._follower.catch_up(lambda: self.reset(self._seed % _SEEDS))
        self._follower.follow_schedules()

    def _restart(self, failure: EnvFailure) -> list[EnvFailure]:
        """Rebuild the simulator, and return the failures that that took."""
        failures, broken, follower = [failure], self._layers, self._follower

        def build() -> None:
            self.close()
            self._take(make_copy(self._config, self._number))
            self._follower.take_over_from(follower)
            self._catch_up()
            with suppress(*ENV_ERRORS):
                self._layers.load(broken.save(), only_wrappers=True)
            self._seed = spawn_seed(self._seed, "restart")
            self.reset(self._seed % _SEEDS)

        rebuilt(build, failures, self._config.max_restarts)
        return failures

    def _load_layers(self, state: dict[str, Any]) -> str | None:
        """Wrappers get their state back even where the simulator cannot."""
        had_state = state["view"] is not None
        if had_state != self._saves_itself or len(state["layers"]) != len(self._layers):
            return CODE_CHANGED
        if state.get("has_failed"):
            self._layers.load(state["layers"], only_wrappers=True)
            return AFTER_FAILURE
        if had_state:
            self.env.unwrapped._np_random = state["generator"]
        self._layers.load(state["layers"])
        if not had_state:
            return _NO_STATE
        return None if self._layers.hold(state["layers"]) else NOT_LOADED

    def _reset(self, **arguments: Any) -> tuple[Any, Info]:
        result: tuple[Any, Info] = limited(self.env.reset, self._config.step_timeout)(**arguments)
        readers.check_form(result, 2, readers.RESET_FORM)
        return result

    def _reset_rows(self, rows: np.ndarray) -> None:
        try:
            given, info = self._reset(options=(options := PartialReset(rows)))
            obs = self._read.with_observations(self.view.obs, rows, given)
            options.require_obeyed(obs, self._read.observations_or(obs, given), self._starts)
            masks = _with_masks(self.view.action_mask, rows, self._read.masks(info, rows))
        except ENV_ERRORS as error:
            raise failure_of(error, "reset", f"the reset_mask {rows}") from error
        self.view = View(obs, masks, rows)

    def _read_step(
        self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Info
    ) -> tuple[Tick, np.ndarray]:
        """Set the view, and return the tick with the rows [N] whose episodes it ended."""
        read, idle, valid = self._read, self._idle, ~self._idle
        terminated = read.flags(terminated, "terminated")
        truncated = read.flags(truncated, "truncated")
        next_obs = read.observations(obs)
        if self._declared is None:
            self._check_next_step(next_obs, reward, terminated | truncated, info, idle)
        terminated, truncated = terminated & valid, truncated & valid
        ended, reward = terminated | truncated, read.rewards(reward, valid)
        self._tally.add_step(reward, valid)

        reports = [(info, valid)]
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            self.view = View(next_obs, read.masks(info, valid), ended)
            next_obs, masks = self._last_states(info, ended, ended & ~terminated)
            if isinstance(info.get("final_info"), Mapping):
                # What a wrapper of the whole batch adds has no flags, and is about the last step.
                added = {k: x for k, x in info.items() if "_" + k.lstrip("_") not in info}
                reports = [(info, ~ended), (added | dict(info["final_info"]), ended)]
        else:
            masks = read.masks(info, ~terminated)
            self.view = View(next_obs, masks, idle)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._idle = ended

        events = [
            x for of_rows in reports for x in self._read_reports(*of_rows, reward, terminated)
        ]
        signals = self._read_signals(reports, valid) if self._signal_columns else None
        episodes = {}
        if (rows := np.flatnonzero(ended)).size:
            episodes = dict(
                zip(rows.tolist(), self._tally.episodes(rows, finished=True), strict=True)
            )
            self._tally.clear(rows)
        flags = (terminated, truncated, valid if self.has_idle_rows else None)
        return Tick(next_obs, masks, reward, *flags, episodes, events, signals=signals), ended

    def _last_states(self, info: Info, ended: np.ndarray, cut: np.ndarray) -> tuple[Any, Any]:
        """Return the observations and masks from before a same-step reset.

        Rows that were `cut` by a time limit bootstrap from theirs, so only those cannot do without.
        """
        obs, masks, _ = self.view
        self._final_obs_check.require_passed()
        obs = self._read.final_observations(obs, info, ended, cut)
        if masks is None:
            return obs, None
        last_info = info.get("final_info")
        last_info = last_info if isinstance(last_info, Mapping) else {}
        if cut.any() and last_info.get(self._read.mask_key(last_info)) is None:
            raise BadOutput(
                "a time limit in same-step mode must come with info['final_info']['action_mask']"
            )
        return obs, _with_masks(masks, ended, self._read.masks(last_info, cut))

    def _read_reports(
        self, info: Info, rows: np.ndarray, reward: np.ndarray, terminated: np.ndarray
    ) -> list[tuple[int, dict[str, Any]]]:
        """Take in what `info` says of `rows`, changing `reward` and `terminated`; return events."""
        if not info:
            return []
        if (given := rows & given_rows(info, "learning_reward")).any():
            reward[given] = self._read.rewards(info["learning_reward"], given, "learning_reward")[
                given
            ]
        if (given := rows & given_rows(info, "learning_terminated")).any():
            terminated |= given & self._read.flags(
                info["learning_terminated"], "learning_terminated"
            )
        for key, report, name, column, sums in readers.reported(info, self._config.info_keys):
            numbers = self._read.numbers(report[name])
            if numbers is not None and column not in self._signal_columns:
                given = rows & given_rows(info, key) & given_rows(report, name)
                self._tally.add_detail(column, numbers, given, sums=sums)
        return self._read.events(info, rows)

    def _read_signals(self, reports: Sequence[tuple[Info, Any]], valid: np.ndarray) -> np.ndarray:
        """Return the step's signals [N, K], and add them to their episodes."""
        columns = [
            np.sum([read_signal_column(info, name, rows) for info, rows in reports], axis=0)
            for name in self._config.signals
        ]
        for name, numbers in zip(self._signal_columns, columns, strict=True):
            self._tally.add_detail(name, numbers, valid, sums=True)
        return np.column_stack(columns)


def require_same_split(states: Sequence[Any], simulators: int) -> None:
    """A simulator's state is one whole, which cannot be dealt out by rows."""
    if len(states) != simulators:
        raise UsageError(
            f"The run's rows were in {len(states)} batched simulator(s), so it cannot resume with "
            f"{simulators}. Set data.env.workers to {len(states)}."
        )


def _with_masks(masks: Any, rows: np.ndarray, others: Any) -> Any:
    return nested.with_rows(masks, rows, nested.take_rows(others, rows))
