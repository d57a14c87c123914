"""`rl.from_sb3`: a model, with what stood between it and its environment."""

import io
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.spaces import Spaces
from lightning_rl.core.tensor_codec import to_plain
from lightning_rl.envs.building.inspection import read_spaces, require_spaces
from lightning_rl.envs.building.registered import config_of_instance
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.envs.copies import is_env
from lightning_rl.serving.policy import Policy
from lightning_rl.serving.sb3.converting import Conversion
from lightning_rl.serving.sb3.inputs import Inputs, by_key, is_image
from lightning_rl.serving.sb3.pickles import array_in
from lightning_rl.serving.sb3.saved import Normalization, SavedModel, naming_misfit
from lightning_rl.settings.trust import foreign_modules

# They come along, or change nothing that a policy sees.
_HARMLESS_WRAPPERS = (
    *("VecNormalize", "VecTransposeImage"),
    *("VecMonitor", "VecCheckNan", "VecVideoRecorder"),
)


def from_sb3(model: Any, env: Any = None, *, vec_normalize: Any = None) -> Policy:
    """Return a policy that acts as a model of Stable-Baselines3 does. It says what is left behind.

    It takes PPO, A2C, SAC, TD3, DDPG and DQN. A2C becomes our PPO, and DDPG our TD3. A file runs no
    code as it is opened, and needs no Stable-Baselines3.

    Args:
        model: The path of a zip, or a live model, which brings its environment and `VecNormalize`.
        env: What `score` plays in, in any form that `train` takes.
        vec_normalize: The file that `VecNormalize.save` wrote, or a live one. False says that the
            observations were not normalised.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> PPO("MlpPolicy", "CartPole-v1").save("model.zip")
        >>> policy = rl.from_sb3("model.zip", "CartPole-v1")
        >>> path = policy.save("model.ckpt")
    """
    is_live = not isinstance(model, str | os.PathLike)
    if is_live and not hasattr(model, "get_vec_normalize_env"):
        raise UsageError(
            f"from_sb3 was given a {type(model).__name__}. Give a model of Stable-Baselines3, or "
            "the path of its zip."
        )
    wrappers = _layers(model.get_env()) if is_live else []
    if wrappers and vec_normalize is None:
        vec_normalize = model.get_vec_normalize_env()
    config = _env_beneath(wrappers) if env is None else _as_config(env)
    normalization = _normalization(vec_normalize)
    with naming_misfit("The model" if is_live else str(model), "a model of Stable-Baselines3"):
        saved = SavedModel(_written(model) if is_live else io.BytesIO(_zip_at(model).read_bytes()))
        notes = [] if vec_normalize is not None else _without_normalization(saved, wrappers)
        inputs = Inputs(saved, normalization, _channels_last(saved, config, wrappers))
        conversion = Conversion(saved, inputs, normalization.returns if normalization else None)
    module = conversion.module
    module.env_settings = (config or EnvConfig(NO_ENV)).settings()
    if config is None:
        notes.append(_without_env(inputs, wrappers))
    else:
        require_spaces(config, Spaces(inputs.space, saved.action_space), "env")
        with suppress(UsageError):
            module.env_kwargs = dict(to_plain(config.kwargs))
    if normalization and normalization.observations:
        notes.append("VecNormalize's updates. The observations' statistics stay as they are now.")
    notes.append(
        "The optimizers, any replay, and the settings for learning. A warm start takes ours, so "
        f"give it those that matter, such as gamma={module.gamma:g}."
    )
    notices.warning(
        "The model is now a %s policy. Left behind:\n- %s",
        *(saved.family, "\n- ".join([*conversion.left_behind, *notes])),
    )
    return Policy(module, env=config, allow_import=foreign_modules(module.env_settings))


def _zip_at(given: str | os.PathLike[str]) -> Path:
    """As there, the suffix may be left out."""
    path = Path(given).expanduser()
    return path if path.is_file() or path.suffix == ".zip" else Path(f"{path}.zip")


def _written(model: Any) -> io.BytesIO:
    model.save(file := io.BytesIO())
    return file


def _normalization(given: Any) -> Normalization | None:
    if given is None or given is False:
        return None
    is_path = isinstance(given, str | os.PathLike)
    with naming_misfit(f"vec_normalize={given!s}", "a VecNormalize"):
        data = Path(given).expanduser().read_bytes() if is_path else pickle.dumps(given)
        return Normalization.from_pickle(data)


def _as_config(env: Any) -> EnvConfig:
    if isinstance(env, EnvConfig):
        return env
    return config_of_instance(env) if is_env(env) else EnvConfig(env)


def _layers(vec_env: Any) -> list[Any]:
    """Return a `VecEnv`'s wrappers from the outside in, and then itself."""
    return [] if vec_env is None else [vec_env, *_layers(vars(vec_env).get("venv"))]


def _changing(wrappers: list[Any]) -> list[str]:
    return [name for x in wrappers[:-1] if (name := type(x).__name__) not in _HARMLESS_WRAPPERS]


def _env_beneath(wrappers: list[Any]) -> EnvConfig | None:
    if wrappers and not _changing(wrappers) and (envs := vars(wrappers[-1]).get("envs")):
        with suppress(UsageError):
            return config_of_instance(
                envs[0].env if type(envs[0]).__name__ == "Monitor" else envs[0]
            )
    return None


def _channels_last(saved: SavedModel, env: EnvConfig | None, wrappers: list[Any]) -> set[Any]:
    """Return the keys of the images that were transposed on their way to the model."""
    seen = {k: x for k, x in by_key(saved.observation_space).items() if len(x.shape) == 3}
    if not seen:
        return set()
    if env is not None or wrappers:
        inside = [x.venv for x in wrappers if type(x).__name__ == "VecTransposeImage"] + wrappers
        given = by_key(read_spaces(env).observation if env else inside[0].observation_space)
        return {key for key in seen.keys() & given.keys() if given[key].shape != seen[key].shape}
    # A zip has only the transposed space. But its latest observation, if that had its channels
    # first all along, was one block in C order, which is pickled in a form of its own.
    latest = by_key(saved["_last_obs"])
    return {
        key
        for key, space in seen.items()
        if is_image(space) and (space.shape[0] == 1 or not _was_in_c_order(latest.get(key)))
    }


def _was_in_c_order(noted: Any) -> bool:
    return noted is not None and noted.path.endswith("._frombuffer") and noted.args[3] == "C"


def _without_normalization(saved: SavedModel, wrappers: list[Any]) -> list[str]:
    """Refuse a model that shows that it needs one. Only an on-policy model can show it."""
    hint = "Give its file as vec_normalize"
    if saved.family != "PPO":
        return [] if wrappers else [f"Any VecNormalize, which a zip does not hold. {hint}."]
    if (originals := saved["_last_original_obs"]) is None:
        return []
    latest = by_key(saved["_last_obs"])
    for key, original in by_key(originals).items():
        if not np.array_equal(array_in(original), array_in(latest.get(key))):
            raise UsageError(
                f"The model was trained with a VecNormalize, and would act wrongly without. "
                f"{hint}, or False if that left the observations alone."
            )
    return [f"The scale of the rewards, and so the units of policy.value. {hint}."]


def _without_env(inputs: Inputs, wrappers: list[Any]) -> str:
    what = ", and ".join(["The environment", *_changing(wrappers)])
    return f"{what}. The policy takes {inputs.space}. To score it, give from_sb3 an env."
