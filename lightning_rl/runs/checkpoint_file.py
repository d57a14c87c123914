"""Checkpoint files: written whole or not at all, and checked before they are believed."""

import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lightning_rl.core.errors import RunError, UsageError, spelled
from lightning_rl.runs.migrations import FORMAT_VERSION, upgrade_checkpoint
from lightning_rl.settings.trust import foreign_modules
from lightning_rl.settings.variable_proofs import add_proofs, seal_proven
from lightning_rl.system.files import naming_unreadable, write_atomically
from lightning_rl.system.text import shell_line

INFO_KEY = "lightning_rl"
SHIPPED_KEY, STOPPED_EARLY_KEY = "shipped_configs", "stopped_early"
LAST, PREVIOUS, BEST = "last.ckpt", "previous.ckpt", "best.ckpt"
RESCUED = "rescued.ckpt"
_FOLDER_BIT = 0x10


@contextmanager
def naming_damage(path: Path, *, part_of: Path | None = None) -> Iterator[None]:
    """Turn a failure to read `path` into a message, with the way to the earlier checkpoint."""
    try:
        yield
    except (UsageError, MemoryError, PermissionError):
        raise
    except Exception as error:
        checkpoint, reason = part_of or path, str(error).partition("\n")[0] or type(error).__name__
        message = f"{path} is damaged or is not a checkpoint ({reason})."
        if part_of:
            message += f" {part_of} needs it; delete it to go on without."
        earlier = checkpoint.with_name(PREVIOUS)
        if checkpoint.name == LAST and earlier.exists():
            with suppress(UsageError, KeyError):
                line = command_line("fit", earlier, run_info(read_checkpoint(earlier))["config"])
                message += f" To resume from the save before:\n  {line}"
        raise UsageError(message) from error


def command_line(command: str, checkpoint: Path, config: dict[str, Any], *others: str) -> str:
    """Return the line that runs `command` on `checkpoint`, naming the user's modules in it."""
    allow = [word for module in foreign_modules(config) for word in ("--allow_import", module)]
    return shell_line(["lightning-rl", command, "--ckpt_path", str(checkpoint), *others, *allow])


def load_file(path: Path, *, part_of: Path | None = None) -> Any:
    """Load tensors and plain data, after checking the CRC-32s that `torch.load` ignores."""
    with naming_unreadable(), naming_damage(path, part_of=part_of):
        with zipfile.ZipFile(path) as archive:
            if "policy.pth" in archive.namelist():
                raise UsageError(
                    f"{path} is a model of Stable-Baselines3, and not a checkpoint. Make one of it "
                    f"in Python: rl.from_sb3({str(path)!r}, env).save('model.ckpt')."
                )
            # Python would read such a member, and torch leave its tensor as whatever memory held.
            if any(x.external_attr & _FOLDER_BIT for x in archive.infolist() if not x.is_dir()):
                raise zipfile.BadZipFile("a file in it is marked as a folder")
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum in {member}")
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UsageError(
                f"{path} holds more than tensors and plain data. Opening it could run code, so "
                "it is refused."
            ) from error


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(path)
    with naming_unreadable():
        is_there = path.is_file()
    if not is_there:
        found = [name for name in (BEST, LAST) if (path / name).is_file()]
        hint = f" Did you mean {path / found[0]}?" if found else ""
        raise UsageError(f"There is no checkpoint file at {path}.{hint}")
    checkpoint: dict[str, Any] = load_file(path)
    run_info(checkpoint, str(path))
    return checkpoint


def run_info(checkpoint: Any, name: str = "The checkpoint") -> dict[str, Any]:
    """Return our part of a Lightning checkpoint, if this release can read it."""
    info = checkpoint.get(INFO_KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(info, dict) or not isinstance(info.get("format_version"), int):
        raise UsageError(f"{name} was not written by lightning_rl.")
    if info["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{name} has format version {info['format_version']}, which is newer than this "
            f"release's {FORMAT_VERSION}. Upgrade lightning_rl to open it."
        )
    seal_proven(checkpoint, info)
    upgrade_checkpoint(checkpoint, info)
    return info


def check_resumable(checkpoint: dict[str, Any]) -> None:
    if "optimizer_states" not in checkpoint:
        raise UsageError(
            "This checkpoint holds a policy but no training state. Resume from last.ckpt, or "
            f"start a new run from these weights with {spelled('model.warm_start')}."
        )


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Write `checkpoint`, unless it holds objects for which `load_file` would later refuse it."""

    def write(file: IO[bytes]) -> None:
        torch.save(checkpoint, file)
        file.flush()
        if objects := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise RunError(
                f"The run was not saved, as its state holds {', '.join(sorted(objects))} and could "
                "not be opened again. Let your state_dict return only tensors and plain data."
            )

    add_proofs(checkpoint, checkpoint.get(INFO_KEY, {}))
    write_atomically(path, write)


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer serialises in memory, may move across file systems, and can fail
    in silence.
    """

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)
