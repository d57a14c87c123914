"""A trained policy, from a checkpoint alone."""

import os
import typing
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import torch

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.episodes import Score, play_episodes
from lightning_rl.envs.make import make_env
from lightning_rl.envs.masks import mask_key
from lightning_rl.envs.readers import BadOutput, observation_reader, read_mask
from lightning_rl.envs.records import View, stack_views
from lightning_rl.errors import UsageError, notices, spelled
from lightning_rl.exporting import export_onnx
from lightning_rl.serialization import from_plain
from lightning_rl.settings.class_paths import import_class, import_module
from lightning_rl.settings.recording import init_parameters, refuse_placeholders
from lightning_rl.settings.trust import import_allowed, named_code, require_trusted
from lightning_rl.spaces import action_decoder, choice_counts
from lightning_rl.training.algorithm import Algorithm
from lightning_rl.training.checkpoint_file import read_checkpoint, run_info
from lightning_rl.training.reporting.camera import Camera


class Policy:
    """Acts greedily on one observation at a time, on the CPU."""

    def __init__(
        self,
        module: Algorithm,
        *,
        allow_import: Collection[str] = (),
        max_episode_steps: int | None = None,
    ) -> None:
        assert module.spaces is not None
        self.module = module.eval()
        self.observation_space = module.spaces.observation
        self.action_space = module.spaces.action
        self._allow_import = allow_import
        self._max_episode_steps = max_episode_steps
        self._read = observation_reader(self.observation_space)
        self._decode = action_decoder(self.action_space, module.spaces.action_range)
        finds_masks = (module.env_settings or {}).get("find_masks") is not False
        self._mask_key = finds_masks and mask_key(self.observation_space, self.action_space)
        self._misses_masks = bool(module.has_action_masks)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the best legal action, a member of the environment's action space."""
        return self._decode(self.module.greedy_action(self._view(observation, action_mask)))

    def value(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the state's value: a float, or an array with one for each objective."""
        obs, mask, _ = stack_views([self._view(observation, action_mask)])
        with torch.no_grad():
            value = self.module.value(*self.module.tensors((obs, mask)))[0]
        return value.item() if value.ndim == 0 else value.numpy()

    def make_env(self, **kwargs: Any) -> Any:
        """Make the environment as it was trained on. `kwargs` add to its own, as `render_mode`.

        A batched simulator comes as a `VectorEnv`, whose rows `act` takes one at a time.
        """
        return make_env(self._env_config().for_playing(), **kwargs)

    def score(self, seeds: Iterable[int], max_episode_steps: int | None = None) -> Score:
        """Play one greedy episode a seed."""
        cap = max_episode_steps or self._max_episode_steps
        return Score(play_episodes(self._env_config(), self.module.greedy_actions, seeds, cap))

    def export(self, path: str | os.PathLike[str], *, action_mask: bool | None = None) -> str:
        """Write the greedy policy as ONNX, and return a table of its inputs and its output.

        By default it takes an action mask if the run had masks.
        """
        is_masked = self.module.has_action_masks if action_mask is None else action_mask
        if is_masked is None:
            notices.warning("This checkpoint does not say if it needs %s.", spelled("action_mask"))
        return export_onnx(self.module, Path(path).expanduser(), masked=bool(is_masked))

    def camera(self, *, overlay: bool = True) -> Camera:
        """Return what films greedy episodes. Close it afterwards."""
        return Camera(self.module, self._env_config(), self._max_episode_steps, overlay=overlay)

    def _env_config(self) -> EnvConfig:
        # Checked only now, since acting needs none of the environment's code.
        settings = dict(self.module.env_settings or {})
        if self.module.env_kwargs is not None:
            settings["kwargs"] = from_plain(self.module.env_kwargs)
        config = EnvConfig.from_settings(settings)
        require_trusted(settings, self._allow_import)
        return config

    def _view(self, observation: Any, mask: Any) -> View:
        try:
            obs = self._read(observation)
            if mask is None and self._mask_key:
                mask = obs[self._mask_key]
            elif mask is None and self._misses_masks:
                self._misses_masks = False
                notices.warning(
                    "This policy was trained with action masks, and is given none, so it may "
                    "choose an illegal action. Pass action_mask=info['action_mask']."
                )
            mask = None if mask is None else read_mask(mask, choice_counts(self.action_space))
            return View(obs, mask, episode_start=False)
        except BadOutput as error:
            raise UsageError(f"The policy cannot act on this: {error}.") from error


def load_policy(path: str | os.PathLike[str], *, allow_import: Collection[str] = ()) -> Policy:
    """Open a checkpoint, running no code from it.

    Args:
        allow_import: Your own modules that the checkpoint may import: its algorithm, encoder,
            environment or wrappers. A module that you have imported already needs no mention.
    """
    allow_import = [allow_import] if isinstance(allow_import, str) else allow_import
    import_allowed(allow_import)
    checkpoint = read_checkpoint(path)
    info, settings = run_info(checkpoint), checkpoint["hyper_parameters"]
    model = {"class_path": info["algorithm"], "init_args": settings}
    refuse_placeholders("model", model)
    require_trusted(model, allow_import)
    for code in named_code(model):
        import_module("model", code.module)

    algorithm = import_class("model.class_path", info["algorithm"], Algorithm)
    with torch.random.fork_rng(devices=[]):
        module = algorithm(**_with_classes(algorithm, settings))
        module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"])
    cap = info.get("config", {}).get("evaluation", {}).get("max_episode_steps")
    return Policy(module, allow_import=allow_import, max_episode_steps=cap)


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
