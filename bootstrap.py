"""Create `.venv`, install lightning_rl into it, and train CartPole or run the tests.

    python3 bootstrap.py train [arguments for lightning-rl fit]
    python3 bootstrap.py test [arguments for pytest]
    python3 bootstrap.py install [extras]

It needs nothing but Python 3.11 or later, and does only what is still missing.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")
TORCH = "torch==2.13.0"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
SIMULATORS = (
    "atari",
    "box2d",
    "bsuite",
    "diambra",
    "envpool",
    "export",
    "minari",
    "minatar",
    "mo",
    "multiagent",
    "openspiel",
    "popgym",
    "robotics",
)
DIAMBRA = ("diambra-arena==2.2.7", "diambra-engine==2.2.4", "dacite")


def pip(*arguments: str, quiet: bool = False) -> bool:
    command = [PYTHON, "-m", "pip", "install", "--quiet", *arguments]
    return subprocess.run(command, capture_output=quiet, check=False).returncode == 0


def install_cpu_torch() -> None:
    """On Linux the ordinary torch brings several GB of CUDA, which only a GPU can use."""
    if sys.platform != "linux" or shutil.which("nvidia-smi") or list(VENV.glob("lib/*/*/torch")):
        return
    build = ("--no-deps", f"{TORCH}+cpu")
    if not (pip(*build, quiet=True) or pip(*build, "--index-url", TORCH_CPU_INDEX, quiet=True)):
        print("No CPU build of torch could be had, so the ordinary one is installed.", flush=True)


def install(*extras: str) -> bool:
    if "diambra" in extras:  # Its pins clash with TensorBoard's, so it cannot be a real extra.
        return install(*(x for x in extras if x != "diambra")) and pip("--no-deps", *DIAMBRA)
    target = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    digest = hashlib.sha256(target.encode() + (ROOT / "pyproject.toml").read_bytes())
    stamp = VENV / f"installed-{digest.hexdigest()[:16]}"
    if stamp.exists():
        return True
    print(f"Installing {target} into {VENV} ...", flush=True)
    if not list(BIN.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    install_cpu_torch()
    if installed := pip("--editable", target):
        stamp.touch()
    return installed


def run(*arguments: str) -> int:
    if os.name != "nt":  # Become the program, so that Ctrl-C is its to answer.
        os.execv(PYTHON, [PYTHON, "-m", *arguments])
    return subprocess.call([PYTHON, "-m", *arguments])


def main() -> int | str:
    if sys.version_info < (3, 11):  # noqa: UP036
        return "lightning_rl needs Python 3.11 or later."
    command, *arguments = sys.argv[1:] or [""]
    if command not in ("train", "test", "install"):
        return str(__doc__)
    if not install(*{"train": [], "test": ["dev"], "install": arguments}[command]):
        return "The installation failed; pip's messages are above."
    if command == "train":
        print(f"To have the lightning-rl command at hand: source {BIN / 'activate'}", flush=True)
        return run("lightning_rl", "fit", "--config", "dqn_cartpole", *arguments)
    if command == "test":
        if not install(*SIMULATORS):
            print("The optional simulators did not install, so their tests will skip.", flush=True)
        os.chdir(ROOT)
        return run("pytest", "--numprocesses=2", "--dist=worksteal", *arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
