"""List the shipped configs."""

import argparse
from pathlib import Path

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.system.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    files = shipped_configs()
    width = max(map(len, files))
    for name, path in files.items():
        summary = path.read_text("utf-8").partition("\n")[0].lstrip("# ")
        say(f"{name:{width}}  {summary}")


def shipped_configs() -> dict[str, Path]:
    """A wheel holds them inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def is_file(name: str) -> bool:
    """A user's file comes before a shipped config of the same name."""
    path = Path(name).expanduser()
    return path.exists() and not path.is_dir()


def find_config(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if is_file(name):
        return path
    if name.removesuffix(".yaml") in shipped:
        return shipped[name.removesuffix(".yaml")]
    if (path / "config.yaml").is_file():
        raise UsageError(f"--config {name} is a folder. Did you mean {path / 'config.yaml'}?")
    raise UsageError(
        f"--config {name} is neither a file nor a shipped config. {suggest(name, shipped)}"
    )
