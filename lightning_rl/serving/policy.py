"""A trained policy, from a checkpoint alone."""

import copy
import os
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder, discrete_counts
from lightning_rl.core.errors import UsageError, spelled
from lightning_rl.core.front import Front
from lightning_rl.core.nested import Tree
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Names, unpadded, without_keys
from lightning_rl.core.tensor_codec import from_plain
from lightning_rl.envs.agents.config import WithState
from lightning_rl.envs.agents.seats import STATE
from lightning_rl.envs.building.inspection import names_of, require_spaces
from lightning_rl.envs.building.make import make_env
from lightning_rl.envs.config import EnvChanges, EnvConfig, settings_of_changes
from lightning_rl.envs.conventions import find_conventions
from lightning_rl.envs.playing import Move, Score
from lightning_rl.envs.reading.inputs import Inputs
from lightning_rl.envs.records import View
from lightning_rl.logged.estimating.report import Estimate
from lightning_rl.logged.recording import Recording
from lightning_rl.runs.checkpoint_file import INFO_KEY, read_checkpoint, run_info, write_checkpoint
from lightning_rl.serving.estimating import estimate_from
from lightning_rl.serving.familiarity import Familiarity
from lightning_rl.serving.one_agent import OneAgent
from lightning_rl.serving.onnx import export_onnx
from lightning_rl.serving.showing import show
from lightning_rl.settings import checks
from lightning_rl.settings.class_paths import import_class, import_module
from lightning_rl.settings.recording import init_parameters, refuse_placeholders
from lightning_rl.settings.sb3_hints import Sb3Calls
from lightning_rl.settings.trust import foreign_modules, import_allowed, named_code, require_trusted
from lightning_rl.system.files import require_new
from lightning_rl.training.actor import Player
from lightning_rl.training.agents.arena import Arena
from lightning_rl.training.agents.recorded import agents_episodes
from lightning_rl.training.learner import values_of
from lightning_rl.training.playing import play
from lightning_rl.training.reporting.camera import Camera
from lightning_rl.training.reporting.scoring.fronts import measure_front


class Policy(Sb3Calls):
    """Acts on the CPU, on observations as the environment gives them.

    It takes its best actions, unless its run chose draws (see `Evaluator`). The attribute
    `deterministic` says which, and the argument of that name overrides it for a call.

    With a memory, `act` takes each observation in, and `reset` forgets them. `value` and
    `probabilities` take nothing in, so ask them about an observation before acting on it.

    Where there are several agents, `agent` says for which it acts, in that agent's own spaces. Each
    has a memory of its own.

    It can be pickled, and then holds what `save` would write, and its memory. One that `train`
    returned has its run's folder as `run_dir`.

    Examples:
        >>> policy = rl.load_policy("checkpoints/pretrained/ppo_cartpole.ckpt")
        >>> observation, info = policy.make_env().reset(seed=0)
        >>> action = policy.act(observation)
    """

    def __init__(
        self,
        module: Algorithm,
        *,
        env: EnvConfig | None = None,
        run_dir: Path | None = None,
        allow_import: Collection[str] = (),
        max_episode_steps: int | None = None,
    ) -> None:
        assert module.spaces is not None
        self.module, self._spaces = module.eval(), module.spaces
        self.observation_space = unpadded(module.spaces.observation)
        self.action_space = module.spaces.action
        self._env, self.run_dir, self._allow_import = env, run_dir, allow_import
        self._max_episode_steps = max_episode_steps
        finds_masks = (module.env_settings or {}).get("find_masks") is not False
        reader = partial(Inputs, module.spaces, finds_masks=finds_masks)
        self._for_values, self._for_acting = reader(), reader(unseen=module.critic_keys)
        decoder = partial(action_decoder, self.action_space, module.spaces.action_range)
        self._decode, self._decode_batch = decoder(), decoder(batched=True)
        self.deterministic = module.deterministic
        self._player = Player(module, None, deterministic=self.deterministic)
        names = module.spaces.agents.names if module.spaces.agents else ()
        learned = [name for name in names if name not in module.agents.fixed]
        self._agents = {name: Policy(OneAgent.of(module, name)) for name in learned}

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        deterministic: bool | None = None,
        agent: Any = None,
    ) -> Any:
        """Return the best legal action, or one drawn from the policy: a member of its space."""
        if (own := self._of(agent)) is not self:
            return own.act(observation, action_mask, deterministic=self._is_greedy(deterministic))
        obs, mask = self._for_acting.single(observation, action_mask)
        return self._decode(self._actions(View(obs, mask, False), deterministic).tolist()[0])

    def act_batch(
        self,
        observations: Any,
        action_masks: Any = None,
        *,
        deterministic: bool | None = None,
        episode_starts: Any = False,
        agent: Any = None,
    ) -> Any:
        """`act` for a list of observations, or for a batch as a Gymnasium `VectorEnv` gives it.

        Returns a batch as that takes it: an array [N, ...], or a dict or tuple of them. A memory
        forgets the past of the rows whose `episode_starts` [N] is true.
        """
        own, is_greedy = self._of(agent), self._is_greedy(deterministic)
        obs, masks = own._for_acting.batch(observations, action_masks)
        return own._decode_batch(own._actions(View(obs, masks, episode_starts), is_greedy))

    def act_row(
        self, row: Mapping[str, Any], *, deterministic: bool | None = None
    ) -> dict[str, Any]:
        """`act` for a policy that learned from a table, in that table's names, units and labels."""
        if (table := self.module.table_schema) is None:
            raise UsageError(
                "This policy did not learn from a table, so it has no columns. Use act."
            )
        observation = table.observation(row, self.observation_space)
        return table.action_row(self.act(observation, deterministic=deterministic))

    def unfamiliar(self, observation: Any, *, agent: Any = None) -> list[str]:
        """Return the names of the entries that are NaN, or lie well outside what training saw.

        That is by over a quarter of their range. A policy from a table also takes a row.
        """
        return self._of(agent)._familiarity.names_in(observation)

    def value(
        self, observation: Any, action_mask: Any = None, *, agent: Any = None, state: Any = None
    ) -> Any:
        """Return the state's value in the game's units: a float, or one for each objective.

        The central critic of several agents needs the environment's `state` too.
        """
        own, states = self._of(agent), None if state is None else nested.join([state])
        (value,) = own._values(*own._for_values.single(observation, action_mask), states)
        return value.item() if value.ndim == 0 else value

    def value_batch(
        self, observations: Any, action_masks: Any = None, *, agent: Any = None, states: Any = None
    ) -> np.ndarray:
        """Return [N], or [N, objectives]."""
        own = self._of(agent)
        return own._values(*own._for_values.batch(observations, action_masks), states)

    @torch.no_grad()
    def probabilities(
        self, observation: Any, action_mask: Any = None, *, agent: Any = None
    ) -> np.ndarray:
        """Return each action's chance under `deterministic=False`, laid out as a mask is."""
        if (own := self._of(agent)) is not self:
            return own.probabilities(observation, action_mask)
        if not discrete_counts(self.action_space):
            raise UsageError(
                f"The actions {self.action_space} are continuous, and so have no probabilities."
            )
        inputs = self._glimpse(*self._for_acting.single(observation, action_mask))
        return self.module.action_chances(*inputs)[0].numpy()

    def front(self) -> np.ndarray:
        """Return [points, objectives]: the mean returns that `pareto` can reach, none dominated.

        They are measured by play. If no evaluation has done so for these weights, this does.
        """
        return self._front().returns.copy()

    def reset(self, seed: int | None = None, *, target: Any = None) -> None:
        """Call it between episodes. With a `seed`, the draws that follow can be repeated.

        With a `target`, the next episode aims at the row of `front` that falls least short of it.
        """
        self._player.aim = self._aim_at(target)
        self._player.forget()
        if seed is not None:
            self._player.rng = np.random.default_rng(seed)
        for name, own in self._agents.items():
            own.reset(None if seed is None else spawn_seed(seed, name))

    @property
    def names(self) -> Names:
        """What the actions, objectives and observations are called, by its table or environment."""
        if self.module.table_schema is not None:
            return self.module.table_schema.names()
        return names_of(self._env_config())

    def make_env(self, **kwargs: Any) -> Any:
        """Make the environment as it was trained on. `kwargs` add to its own, as `render_mode`.

        A batched simulator comes as a `VectorEnv`, whose observations `act_batch` takes. One of
        several agents comes as PettingZoo's.
        """
        env = make_env(self._env_config().for_playing(), **kwargs)
        return env.game if self._agents else env

    def score(
        self,
        seeds: Iterable[int],
        max_episode_steps: int | None = None,
        *,
        env: EnvChanges = None,
        deterministic: bool | None = None,
        target: Any = None,
    ) -> Score:
        """Play one episode per seed. `env` is laid over the settings that it trained on."""
        return self._play(seeds, max_episode_steps, self._env_config(env), deterministic, target)

    def estimate(
        self, logs: Any, columns: Any = None, *, deterministic: bool | None = None
    ) -> Estimate:
        """Judge it from `logs` alone, which are what `data.dataset` takes.

        The result has `value`, its 95% interval `low` to `high`, `logged_value`, `coverage`, and
        the same for each of its `limits`. A table's `columns` are the policy's unless given.
        """
        is_greedy = self._is_greedy(deterministic)
        return estimate_from(self.module, logs, columns, deterministic=is_greedy)

    def record(
        self,
        out: str | os.PathLike[str],
        seeds: Iterable[int],
        max_episode_steps: int | None = None,
        *,
        env: EnvChanges = None,
        deterministic: bool | None = None,
        target: Any = None,
        overwrite: bool = False,
    ) -> Score:
        """`score`, which also writes the steps to a `.npz` file or a Minari dataset."""
        config, spaces = self._env_config(env), self._spaces
        if self._has_state:
            spaces = replace(spaces, observation=without_keys(spaces.observation, [STATE]))
        recording = Recording(os.fspath(out), spaces, config, overwrite=overwrite)

        def add_agents(moves: list[Move]) -> None:
            for episode in agents_episodes(self.module, moves):
                recording.add_episode(*episode)

        add = add_agents if self._agents else recording.add_game
        score = self._play(seeds, max_episode_steps, config, deterministic, target, add)
        recording.write()
        return score

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        action_mask: bool | None = None,
        deterministic: bool | None = None,
        overwrite: bool = False,
        agent: Any = None,
    ) -> str:
        """Write the policy as ONNX, and return a table of its inputs and its output.

        By default it takes an action mask if the run had masks. Without that input, it obeys one
        in the observation.
        """
        own = self._of(agent)
        had_masks, key = own.module.has_action_masks, own._for_acting.mask_key
        if had_masks is None and action_mask is None:  # The oldest checkpoints do not say.
            had_masks = find_conventions(self._env_config(), self._spaces).has_masks
        masked = bool(had_masks if action_mask is None else action_mask)
        if had_masks and not masked and key is None:
            raise UsageError(
                "This policy was trained with action masks, and without them it could choose an "
                "illegal action. Export it with that input, as is the default."
            )
        return export_onnx(
            own.module,
            Path(path).expanduser(),
            masked=masked,
            mask_key=key,
            front=self._front() if self.module.aims else None,
            deterministic=self._is_greedy(deterministic),
            overwrite=overwrite,
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write a checkpoint for `load_policy`, the commands and `warm_start`. Return its path."""
        require_new(path := Path(path).expanduser(), overwrite=overwrite)
        write_checkpoint(path, self._checkpoint())
        return path

    def __getstate__(self) -> dict[str, Any]:
        kept = {"run_dir": self.run_dir, "allow_import": self._allow_import}
        players = [x._player.state_dict() for x in (self, *self._agents.values())]
        return {"checkpoint": self._checkpoint(), "players": players, "kept": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        checkpoint = state["checkpoint"]
        module = _module_of(checkpoint, foreign_modules(_model_of(checkpoint)))
        Policy.__init__(self, module, max_episode_steps=_cap_of(checkpoint), **state["kept"])
        for policy, saved in zip((self, *self._agents.values()), state["players"], strict=True):
            policy._player.load_state_dict(saved)

    def play(
        self,
        seeds: Iterable[int] = (0,),
        max_episode_steps: int | None = None,
        *,
        video: str | os.PathLike[str] | None = None,
        fps: float | None = None,
        overlay: bool = True,
        env: EnvChanges = None,
        deterministic: bool | None = None,
        target: Any = None,
    ) -> None:
        """Show one episode per seed in a window, or write them to an .mp4, .webm or .gif."""
        seeds = _checked_seeds(seeds)
        cap = checks.optional_count("max_episode_steps", max_episode_steps)
        fps = None if fps is None else checks.number("fps", fps, low=0.1, high=1000)
        camera = self.camera(overlay=overlay, env=env, deterministic=deterministic, target=target)
        with closing(camera):
            show(camera, seeds, cap, None if video is None else Path(video).expanduser(), fps)

    def camera(
        self,
        *,
        overlay: bool = True,
        env: EnvChanges = None,
        deterministic: bool | None = None,
        target: Any = None,
    ) -> Camera:
        """Return what films its episodes. Close it afterwards."""
        config, is_greedy = self._env_config(env), self._is_greedy(deterministic)
        return Camera(
            self.module,
            config,
            self._max_episode_steps,
            overlay=overlay,
            deterministic=is_greedy,
            aim=self._aim_at(target),
        )

    def arena(self, max_episode_steps: int | None = None) -> Arena:
        """Return its game, for a match."""
        return Arena(self.module, self._env_config(), max_episode_steps or self._max_episode_steps)

    def _of(self, agent: Any) -> "Policy":
        """Return the policy in that agent's spaces. A sole learner needs no name."""
        if agent is None and len(self._agents) <= 1:
            return next(iter(self._agents.values()), self)
        if not self._agents:
            raise UsageError(f"This policy has one agent, so leave {spelled('agent')} out.")
        if str(agent) not in self._agents:
            given = "It must be told which" if agent is None else f"{agent!r} is not one of them"
            raise UsageError(
                f"This policy has learned to play {', '.join(self._agents)}. {given}: give "
                f"{spelled('agent', next(iter(self._agents)))}, for example."
            )
        return self._agents[str(agent)]

    @cached_property
    def _familiarity(self) -> Familiarity:
        return Familiarity(self.module)

    @property
    def _has_state(self) -> bool:
        return bool(self._agents) and STATE in self.module.critic_keys

    def _checkpoint(self) -> dict[str, Any]:
        checkpoint: dict[str, Any] = {
            "pytorch-lightning_version": pl.__version__,
            "epoch": 0,
            "global_step": 0,
            "state_dict": self.module.state_dict(),
        }
        self.module.on_save_checkpoint(checkpoint)
        config = {"evaluation": {"max_episode_steps": self._max_episode_steps}}
        checkpoint[INFO_KEY] |= {"config": config, "deterministic": self.deterministic}
        return checkpoint

    def _play(
        self,
        seeds: Iterable[int],
        cap: int | None,
        env: EnvConfig,
        deterministic: bool | None,
        target: Any,
        record: Callable[[list[Move]], None] | None = None,
    ) -> Score:
        seeds = _checked_seeds(seeds)
        cap = checks.optional_count("max_episode_steps", cap) or self._max_episode_steps
        is_greedy, aim = self._is_greedy(deterministic), self._aim_at(target)
        episodes = play(
            self.module, env, seeds, cap, deterministic=is_greedy, aim=aim, record=record
        )
        return Score(episodes, is_greedy, self.module.limits)

    def _front(self) -> Front:
        module = self.module
        if not module.aims:
            raise UsageError(
                f"A {type(module).__name__} learns one policy, and so has no front and takes no "
                "target. The config pareto learns all trade-offs between several objectives."
            )
        if module.front is None or module.front.updates != module.clock.updates:
            module.front = measure_front(module, self._env_config(), self._max_episode_steps)[0]
        return module.front

    def _aim_at(self, target: Any) -> int | None:
        return None if target is None else self._front().aim_at(target)

    def _is_greedy(self, asked: bool | None) -> bool:
        return self.deterministic if asked is None else checks.flag("deterministic", asked)

    def _env_config(self, changes: EnvChanges = None) -> EnvConfig:
        given = settings_of_changes(changes) or {}
        config = self._env or self._stored_env(replaced=given)
        config = WithState(**vars(config)) if self._has_state else config
        if given:
            require_spaces(config := config.changed(changes), self._spaces, "That environment")
        return config

    def _stored_env(self, replaced: Collection[str]) -> EnvConfig:
        # Checked only now, since acting needs none of the environment's code.
        settings = dict(self.module.env_settings or {})
        if self.module.env_kwargs is not None:
            settings["kwargs"] = from_plain(self.module.env_kwargs)
        # What is replaced is not used, and so may be what a file cannot hold.
        settings |= {k: x for k, x in {"id": "", "wrappers": []}.items() if k in replaced}
        config = EnvConfig.from_settings(settings)
        require_trusted([settings, *self.module.agents.fixed.values()], self._allow_import)
        return config

    def _actions(self, view: View, deterministic: bool | None) -> np.ndarray:
        self._require_masks(view.action_mask)
        self._require_rows(view.obs, view.episode_start)
        self._player.deterministic = self._is_greedy(deterministic)
        return self._player(view).action

    def _glimpse(self, obs: Tree, masks: np.ndarray | None) -> Tree:
        """Return the tensors that the module takes for these, and leave the memory as it is."""
        self._require_masks(masks)
        self._require_rows(obs, False)
        return self.module.tensors((copy.copy(self._player).see(obs, False), masks))

    def _require_rows(self, obs: Tree, episode_starts: Any) -> None:
        if self.module.sequences is None and self._player.aim is None:
            return
        rows, kept = len(nested.leaves(obs)[0]), self._player.rows
        if kept not in (None, rows):
            raise UsageError(
                f"The policy remembers {kept} episode(s), and is given {rows} "
                "observation(s). Call reset() first."
            )
        if np.shape(episode_starts) not in ((), (rows,)):
            raise UsageError(f"episode_starts needs one flag for each of {rows} observation(s).")

    @torch.no_grad()
    def _values(self, obs: Tree, masks: np.ndarray | None, states: Any) -> np.ndarray:
        if not isinstance(self.module, OneAgent):
            return values_of(self.module, *self._glimpse(obs, masks))
        with self.module.showing(states, len(nested.leaves(obs)[0])):
            return values_of(self.module, *self._glimpse(obs, masks))

    def _require_masks(self, masks: np.ndarray | None) -> None:
        if masks is None and self.module.has_action_masks:
            raise UsageError(
                "This policy was trained with action masks, and without one it could go by an "
                "illegal action. Pass the environment's mask, or all ones if every action is legal."
            )


def load_policy(path: str | os.PathLike[str], *, allow_import: Collection[str] = ()) -> Policy:
    """Open a checkpoint, running no code from it.

    Args:
        allow_import: Your own modules that the checkpoint may import: its algorithm, encoder,
            environment or wrappers. A module that you have imported already needs no mention.

    Examples:
        >>> policy = rl.load_policy("checkpoints/pretrained/ppo_cartpole.ckpt")
    """
    allow_import = [allow_import] if isinstance(allow_import, str) else allow_import
    import_allowed(allow_import)
    checkpoint = read_checkpoint(path)
    module = _module_of(checkpoint, allow_import)
    return Policy(module, allow_import=allow_import, max_episode_steps=_cap_of(checkpoint))


def _checked_seeds(given: Iterable[int]) -> list[int]:
    if not (seeds := [checks.count("seeds", seed, low=0) for seed in given]):
        raise UsageError("There is no episode to play. Give at least one seed, as in range(10).")
    return seeds


def _model_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    algorithm = run_info(checkpoint)["algorithm"]
    return {"class_path": algorithm, "init_args": checkpoint["hyper_parameters"]}


def _module_of(checkpoint: dict[str, Any], allow_import: Collection[str]) -> Algorithm:
    refuse_placeholders("model", model := _model_of(checkpoint))
    require_trusted(model, allow_import)
    for code in named_code(model):
        import_module("model", code.module)

    algorithm = import_class("model.class_path", model["class_path"], Algorithm)
    with torch.random.fork_rng(devices=[]):
        module = algorithm(**_with_classes(algorithm, model["init_args"]))
        module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"])
    return module


def _cap_of(checkpoint: dict[str, Any]) -> Any:
    return run_info(checkpoint).get("config", {}).get("evaluation", {}).get("max_episode_steps")


def _with_classes(algorithm: type[Algorithm], settings: dict[str, Any]) -> dict[str, Any]:
    """An argument declared as `type[Base]` was saved as a path; turn it back into its class."""
    classes = {
        name: import_class(
            f"model.{name}", settings[name], typing.get_args(parameter.annotation)[0]
        )
        for name, parameter in init_parameters(algorithm).items()
        if typing.get_origin(parameter.annotation) is type and name in settings
    }
    return settings | classes
