"""Which environment to train on."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from lightning_rl.core.entities import DEFAULT_MAX_ENTITIES
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.copies import Copies, is_env
from lightning_rl.schedules import Schedule, as_schedule
from lightning_rl.settings import checks
from lightning_rl.settings.class_paths import path_of
from lightning_rl.settings.recording import (
    as_setting,
    init_parameters,
    refuse_placeholders,
    settings_of,
)

TRAINING_ONLY = "training_only"
# The id of a run that has only logged steps.
NO_ENV = "none"


class _NotGiven(int):
    """Counts as its number, and tells a run that the algorithm may choose another."""


_ONE = _NotGiven(1)


@dataclass
class EnvConfig:
    """An environment, and how many copies of it each rank steps.

    Args:
        id: A Gymnasium id, `module:id`, or the import path of a class or function that makes one.
        num_envs: Copies on each rank; by default, the algorithm's choice.
        kwargs: Arguments of the environment.
        wrappers: Applied in order; each is `{class_path: ..., init_args: {...}}`, a class, or a
            function from an environment to an environment. One with `training_only: true` is
            left out of evaluation, `test` and `play`.
        workers: Processes that share the copies, or a batched simulator's rows. 0 steps them in
            this process.
        reward_weights: Turn a vector reward into one number; by default its objectives are summed.
        factory: From Python, a function or class to call instead of giving an `id`. Given as the
            `id`, an environment that is made already is copied.
        vectorized: Step one batched simulator of `num_envs` rows: the id's own, or what the class
            or function returns when it is also given `num_envs`.
        action_range: [low, high] for Box actions that lack a bound; each a number, or a list with
            one for each action. SAC acts within it, and PPO starts there.
        find_masks: Obey a mask that the environment has in `action_masks()` or in its observation,
            as one in `info` always is. By default true.
        max_restarts: How often in a run each rank may rebuild an environment that fails, and go on.
        step_timeout: Seconds after which a step or a reset counts as failed.
        info_keys: Numbers in `info` whose last values are logged with each episode.
        signals: Numbers in `info` that are kept with each step and summed over each episode, such
            as costs. Those of `model.limits` are added.
        names: What to call the `actions`, `branches`, `objectives` and `observations` in plots,
            overlays and TensorBoard, where the environment does not say. Each is a list.
        schedules: Attributes of the training environments to set before each episode, each with
            its schedule, as in {level: {start: 0, end: 3, steps: 100000}}.
        max_entities: The most that a `Sequence` in an observation may hold.
        lockstep: If false, each copy takes its share of a round at its own pace. The run is then
            another, but still depends on the seed and the settings alone.
        cluster: Make the workers Ray actors: "local", or a cluster's HOST:PORT. It turns `lockstep`
            off, and gives the same run. Without `workers`, each copy has an actor.

    Examples:
        >>> env = rl.EnvConfig("Pendulum-v1", num_envs=8, kwargs={"g": 9.81})
    """

    # The settings that may change when a run resumes.
    adjustable: ClassVar[tuple[str, ...]] = (
        "workers",
        "max_restarts",
        "step_timeout",
        "info_keys",
        "names",
        "cluster",
    )
    # Those that a resume takes from its run, where they are not set.
    kept: ClassVar[tuple[str, ...]] = ("action_range", "find_masks")

    id: str | None = None
    num_envs: int = _ONE
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    workers: int = 0
    reward_weights: list[float] | None = None
    factory: Callable[..., Any] | None = None
    vectorized: bool = False
    action_range: list[Any] | None = None
    find_masks: bool | None = None
    max_restarts: int = 0
    step_timeout: float | None = None
    info_keys: list[str] = field(default_factory=list)
    names: dict[str, Any] | None = None
    signals: list[str] = field(default_factory=list)
    schedules: dict[str, Any] = field(default_factory=dict)
    max_entities: int = DEFAULT_MAX_ENTITIES
    lockstep: bool = True
    cluster: str | None = None

    def __post_init__(self) -> None:
        if is_env(self.id) and self.factory is None:
            self.id, self.factory = None, Copies(self.id)
        if callable(self.id) and self.factory is None:
            self.id, self.factory = None, self.id
        if not (isinstance(self.id, str) if self.factory is None else self.id is None):
            raise UsageError(
                f"data.env.id={self.id!r} is not allowed. Give an id such as CartPole-v1, or from "
                "Python a factory, but not both."
            )
        if self.has_num_envs:
            self.num_envs = checks.count("data.env.num_envs", self.num_envs)
        self.workers = checks.count("data.env.workers", self.workers, low=0)
        checks.flag("data.env.vectorized", self.vectorized)
        self.cluster = checks.cluster("data.env.cluster", self.cluster)
        self.lockstep = checks.flag("data.env.lockstep", self.lockstep) and self.cluster is None
        self.action_range = as_setting(self.action_range)
        if self.find_masks is not None:
            checks.flag("data.env.find_masks", self.find_masks)
        self.max_restarts = checks.count("data.env.max_restarts", self.max_restarts, low=0)
        self.step_timeout = checks.limit("data.env.step_timeout", self.step_timeout)
        self.info_keys = checks.names("data.env.info_keys", self.info_keys)
        self.signals = list(dict.fromkeys(checks.names("data.env.signals", self.signals)))
        if not isinstance(self.names, Mapping | None):
            raise UsageError(f"data.env.names={self.names!r} is not allowed. Give keys with lists.")
        self.max_entities = checks.count("data.env.max_entities", self.max_entities)
        self.checked_schedules()
        self.schedules = as_setting(self.schedules)
        if self.has_num_envs and self.workers > self.num_envs:
            raise UsageError(
                f"data.env.workers={self.workers} exceeds data.env.num_envs={self.num_envs}. "
                "Give each worker at least one environment."
            )
        if self.reward_weights is not None:
            self.reward_weights = [
                checks.number("data.env.reward_weights", weight) for weight in self.reward_weights
            ]

    @property
    def name(self) -> str:
        return self.id or path_of(self.factory)

    @property
    def has_num_envs(self) -> bool:
        return not isinstance(self.num_envs, _NotGiven)

    def checked_schedules(self) -> dict[str, Schedule]:
        if not isinstance(self.schedules, Mapping):
            raise UsageError(
                f"data.env.schedules={self.schedules!r} is not allowed. Give attributes with their "
                "schedules, as in {level: {start: 0, end: 3, steps: 100000}}."
            )
        return {
            name: as_schedule(f"data.env.schedules.{name}", given, low=-math.inf)
            for name, given in self.schedules.items()
        }

    def for_playing(self) -> "EnvConfig":
        """Return the config without the wrappers that are only for training."""
        kept = [
            wrapper
            for position, wrapper in enumerate(self.wrappers)
            if not isinstance(wrapper, dict)
            or not checks.flag(
                f"data.env.wrappers.{position}.{TRAINING_ONLY}", wrapper.get(TRAINING_ONLY, False)
            )
        ]
        return replace(self, wrappers=kept)

    def changed(self, changes: "EnvChanges", key: str = "env") -> "EnvConfig":
        """Lay `changes` over the config. `kwargs` merge key by key, and all else is replaced."""
        given = _as_mapping(changes)
        checks.known_keys(f"{key}.", given, init_parameters(EnvConfig))
        if isinstance(changes, Mapping) and given.get("schedules"):
            raise UsageError(f"{key}.schedules is only for training. Give values as {key}.kwargs.")
        if given.keys() & {"id", "factory"}:
            given = {"id": None, "factory": None} | given
        kwargs = given.get("kwargs") or {}
        if not isinstance(kwargs, Mapping):
            raise UsageError(f"{key}.kwargs={kwargs!r} is not allowed. Give keys with values.")
        kept = {} if is_env(given.get("id")) else self.kwargs
        given |= {"kwargs": kept | dict(kwargs), "workers": 0}  # Playing has none.
        return replace(self, **given)

    def settings(self) -> dict[str, Any]:
        settings = settings_of(self) | {
            "id": as_setting(self.name),
            "num_envs": int(self.num_envs),
            "wrappers": as_setting(_named(self.wrappers)),
        }
        del settings["factory"]
        return settings

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "EnvConfig":
        checks.known_keys("data.env.", settings, init_parameters(cls))
        refuse_placeholders("data.env", settings)
        return cls(**settings)


# Some of its settings by name; an id or a factory; or a config, of which the defaults do not count.
EnvChanges = Mapping[str, Any] | str | Callable[..., Any] | EnvConfig | None


def settings_of_changes(changes: EnvChanges) -> dict[str, Any] | None:
    given = _as_mapping(changes)
    if source := given.pop("factory", None) or given.get("id"):
        given["id"] = source if isinstance(source, str) else path_of(source)
    if "wrappers" in given:
        given["wrappers"] = _named(given["wrappers"])
    return as_setting(given) or None


def given_in(config: EnvConfig) -> dict[str, Any]:
    """Return the settings that are not left to their defaults."""
    usual = vars(EnvConfig("")) | {"id": None}
    given = {name: x for name, x in vars(config).items() if repr(x) != repr(usual[name])}
    return given | ({"num_envs": config.num_envs} if config.has_num_envs else {})


def _as_mapping(changes: EnvChanges) -> dict[str, Any]:
    if isinstance(changes, EnvConfig):
        return given_in(changes)
    if isinstance(changes, Mapping | None):
        return dict(changes or {})
    return {"id": changes}


def _named(wrappers: list[Any]) -> list[Any]:
    def named(wrapper: Any) -> Any:
        if isinstance(wrapper, dict) and "class_path" in wrapper:
            return wrapper | {"class_path": named(wrapper["class_path"])}
        return path_of(wrapper) if inspect.isfunction(wrapper) else wrapper

    return list(map(named, wrappers))
