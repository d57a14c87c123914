"""Local datasets of Minari, which keeps an episode as T + 1 observations and T of all else."""

import importlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.spaces import LEAF_SPACES, Spaces, example_observation
from lightning_rl.logged.columns import (
    ACTIONS,
    LEARNING_REWARDS,
    MASKS,
    NEXT_MASKS,
    NEXT_OBSERVATIONS,
    OBSERVATIONS,
    REWARDS,
    TERMINATIONS,
    TRUNCATIONS,
    Columns,
    flattened,
    require_room,
)
from lightning_rl.system.files import (
    naming_bad_output,
    replacing_folder,
    require_disk_room,
    require_new,
)

_PER_STEP = (ACTIONS, REWARDS, TERMINATIONS, TRUNCATIONS)
# More than HDF5 keeps about an array. Its chunks may also double the data.
_BYTES_PER_ARRAY = 8192
_INFO_MASK, _INFO_REWARD = "action_mask", "learning_reward"


def open_minari(name: str) -> Any:
    """Open an id, or a dataset's folder. Nothing is downloaded, and no environment is made."""
    minari, folder = _minari(), Path(name).expanduser()
    folder = folder if folder.is_dir() else _folder_of(name)
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (metadata := folder / "metadata.json").is_file():
        raise UsageError(f"It is no .npz file, and Minari has no local dataset at {folder}.")
    try:
        # Minari would make the environment that the file names, to find a missing space.
        if not json.loads(metadata.read_bytes()).keys() >= {"observation_space", "action_space"}:
            raise ValueError("its metadata.json does not give the spaces")
        return minari.MinariDataset(folder)
    except Exception as error:
        raise UsageError(f"Minari cannot open it: {describe(error)}") from error


def read_minari(name: str, readers: int) -> Columns:
    dataset = open_minari(name)
    space = readable_part(dataset.observation_space) or dataset.observation_space
    observation = nested.leaves(example_observation(space))
    require_room(2 * dataset.total_steps * sum(x.nbytes for x in observation), readers)
    try:
        episodes = [dict(flattened(_as_steps(x, space))) for x in dataset.iterate_episodes()]
        return dict(nested.join(episodes, np.concatenate))
    except Exception as error:
        raise UsageError(f"Minari cannot read it: {describe(error)}") from error


def readable_part(space: Any) -> Any:
    """Return `space` without the keys that hold no arrays, such as text. None if none is left."""
    if isinstance(space, Dict):
        parts = [(key, readable_part(part)) for key, part in space.items()]
        kept = [(key, part) for key, part in parts if part is not None]
        return Dict(kept) if kept else None
    if isinstance(space, Tuple):
        return space if all(readable_part(part) == part for part in space) else None
    return space if isinstance(space, LEAF_SPACES) else None


def require_writable_id(name: str, *, overwrite: bool) -> None:
    try:
        _minari().dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"'{name}' is neither a file that ends in .npz nor a Minari id such as car/expert-v0."
        ) from error
    if (folder := _folder_of(name)).exists() and not (folder / "data").is_dir():
        raise UsageError(f"{folder} is there already, and is no Minari dataset. Choose another id.")
    require_new(folder, overwrite=overwrite)


def write_minari(name: str, episodes: Iterable[dict[str, Any]], spaces: Spaces) -> None:
    """Each episode is a tree of its steps' columns. The dataset appears whole, or not at all."""
    minari, folder = _minari(), _folder_of(name)
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=_with_last(x[OBSERVATIONS], x[NEXT_OBSERVATIONS]),
            infos=_infos(x),
            **{field: x[field] for field in _PER_STEP},
        )
        for x in episodes
    ]
    with replacing_folder(folder, _folder_of("")) as new:
        # HDF5 can crash the process when a write fails, so it must not be the one to find out.
        arrays = [x for buffer in buffers for x in nested.leaves(vars(buffer))]
        require_disk_room(new, sum(2 * np.asarray(x).nbytes + _BYTES_PER_ARRAY for x in arrays))
        try:
            storage = minari.dataset.minari_storage.MinariStorage.new(
                new / "data",
                observation_space=spaces.observation,
                action_space=spaces.action,
                jpeg_encoding=False,  # It would change the pixels.
            )
            storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
            storage.update_episodes(buffers)
        except RuntimeError as error:  # HDF5's word for a failed write.
            raise RunError(f"Cannot write {folder}: {error}. Choose another place.") from error
    namespace = minari.dataset.minari_dataset.parse_dataset_id(name)[0]
    if namespace is not None and namespace not in minari.namespace.list_local_namespaces():
        with naming_bad_output(folder.parent):
            minari.namespace.create_namespace(namespace)


def _infos(steps: dict[str, Any]) -> dict[str, Any]:
    """An episode has an info for its reset too."""
    infos = {}
    if steps[MASKS] is not None:
        infos[_INFO_MASK] = _with_last(steps[MASKS], steps[NEXT_MASKS])
    if (learned := steps.get(LEARNING_REWARDS)) is not None:
        infos[_INFO_REWARD] = np.insert(learned, 0, 0, axis=0)
    return infos


def _only(space: Any, observations: nested.Tree) -> nested.Tree:
    if not isinstance(space, Dict):
        return observations
    return {key: _only(part, observations[key]) for key, part in space.items()}


def _as_steps(episode: Any, space: Any) -> dict[str, Any]:
    states = (_only(space, episode.observations), (episode.infos or {}).get(_INFO_MASK))
    steps = {field: getattr(episode, field) for field in _PER_STEP}
    steps[OBSERVATIONS], steps[MASKS] = nested.take_rows(states, slice(-1))
    steps[NEXT_OBSERVATIONS], steps[NEXT_MASKS] = nested.take_rows(states, slice(1, None))
    if (learned := (episode.infos or {}).get(_INFO_REWARD)) is not None:
        steps[LEARNING_REWARDS] = learned[1:]
    steps[TRUNCATIONS][-1] |= not steps[TERMINATIONS][-1]
    return steps


def _with_last(before: nested.Tree, after: nested.Tree) -> nested.Tree:
    return nested.join([before, nested.take_rows(after, slice(-1, None))], np.concatenate)


def _folder_of(name: str) -> Path:
    return Path(_minari().storage.get_dataset_path(name))


def _minari() -> Any:
    try:
        return importlib.import_module("minari")
    except ImportError as error:
        raise UsageError(
            "A name that does not end in .npz is taken as a Minari dataset, which needs the "
            "'minari' extra. Install it: pip install 'minari[hdf5]'"
        ) from error
