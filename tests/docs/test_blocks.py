"""Every block of the README and the manual is run, in its page's order and on a small budget."""

import importlib.metadata
import itertools
import os
import re
import runpy
import shlex
import sys
import textwrap
import tomllib
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

import bootstrap
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import ROOT

BLOCK = re.compile(r'^ *```(\w*)(?: title="(.+)")?\n((?s:.*?))^ *```', re.M)
INCLUDE = re.compile(r"--8<--\n(\S+)\n--8<--\n")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
TEXTS = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
# A command that holds one of these cannot run here, for the reason given, and is only parsed.
ONLY_PARSED = {
    "mario": "The game needs Python 3.13.",
    "--trainer.devices 8": "It needs eight GPUs, or two such machines.",
    "--data.env.cluster": "Ray is started only in a network namespace of its own.",
    "--cluster": "Ray is started only in a network namespace of its own.",
    "python benchmarks/": "A benchmark's budget is what it measures.",
    "python -m benchmarks.": "A benchmark's budget is what it measures.",
}
# What pages name as the reader's own.
READERS_FILES = {
    "my_tasks.py": "from tests.support.tiny_envs import Line as Maze",
    "my_module.py": "import gymnasium\ndef Remote(token): return gymnasium.make('CartPole-v1')",
}
READERS_VARIABLES = {"TOKEN": "a secret"}
# Flags that are added to each command. Those that train also get those of `Reader.budget`.
FEW_EPISODES = ("--episodes=2", "--max_episode_steps=16")
CUTS = {
    "test": FEW_EPISODES,
    "validate": FEW_EPISODES,
    "play": FEW_EPISODES,
    "record": ("--episodes=2",),
    "match": ("--episodes=1",),
    "sweep": ("--seeds=1", "--jobs=1"),
    "tune": ("--trials=2", "--finalists=1", "--seeds=1", "--jobs=1"),
}
# By a word of a command: flags for a run whose later plots need whole episodes.
WHOLE_EPISODES = {"w_learning_mountaincar": ("--data.env.kwargs.max_episode_steps=16",)}


def output_of(*arguments):
    with redirect_stdout(StringIO()) as output:
        assert main(arguments) == 0, arguments
    return output.getvalue()


class Reader:
    """Does what one page says. Each budget is larger than the last, so that a resume has work."""

    def __init__(self):
        self.rounds, self.names = itertools.count(2), {"__name__": "__main__"}

    def follow(self, language, file, text):
        if file:
            Path(file).write_text(text)
        elif included := INCLUDE.fullmatch(text):
            self.load(included[1])
        elif language == "python":
            exec(re.sub(r"\b(total_\w+|steps)=([\d_]+)", self.smaller, text), self.names)
        elif language == "yaml":
            Path("layer.yaml").write_text(text)
            self.load("layer.yaml")
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    self.type(words, any(x in " ".join(words) for x in ONLY_PARSED))
        else:
            assert language in ("", "text", "csv", "json", "mermaid")

    def smaller(self, found):
        most = 1100 + 32 * next(self.rounds) if found[1].endswith("steps") else 8
        return f"{found[1]}={min(int(found[2]), most)}"

    def load(self, file):
        if file.endswith(".py"):
            runpy.run_path(file)
        else:
            output_of("fit", "--config=dqn", f"--config={file}", "--print_config")

    def type(self, words, only_parsed):
        """Installing and serving are not run, but what they name must exist."""
        match words:
            case ["lightning-rl", command, *rest] if only_parsed:
                parse_command(command, rest)
            case ["lightning-rl", command, *rest]:
                self.run_command(command, rest)
            case ["srun", *rest] if only_parsed:
                self.type(rest, only_parsed)
            case ["torchrun", *rest] if only_parsed:
                from torch.distributed.run import get_args_parser

                given = get_args_parser().parse_args([re.sub(r"^\$\w+", "0", x) for x in rest])
                assert (given.module, given.training_script) == (True, "lightning_rl")
                self.type(["lightning-rl", *given.training_script_args], only_parsed)
            case ["python", *rest] if only_parsed:
                program = (sys.executable, "-m", "tests.support.programs.parse_only")
                assert runs.run_program(*rest, program=program).stdout == "parsed\n"
            case ["python", "-m", module, *rest]:
                with patch("sys.argv", [module, *rest]):
                    runpy.run_module(module, run_name="__main__")
            case ["python3", "bootstrap.py", "train" | "test"] | ["source", ".venv/bin/activate"]:
                pass
            case ["python3", "bootstrap.py", "install", *extras]:
                require(extras)
            case ["pip", "install", "--no-deps", *packages]:
                assert tuple(packages) == bootstrap.DIAMBRA
                pytest.importorskip("diambra")
            case ["pip", "install", project, *packages]:
                require(re.fullmatch(r"\.\[(.+)\]", project)[1].split(","))
                assert set(packages) <= {name_of(x) for extra in EXTRAS.values() for x in extra}
            case ["tensorboard", "--logdir", folder]:
                assert any(Path(folder).rglob("events.out.tfevents.*"))
            case _:
                pytest.fail(f"Teach `Reader.type` this command: {shlex.join(words)}")

    def run_command(self, command, rest):
        line = [command, *rest, *CUTS.get(command, ())]
        if command in ("fit", "sweep", "tune"):
            configs = [
                f"--config={x}" for flag, x in itertools.pairwise(rest) if flag == "--config"
            ]
            given = rest if command == "fit" else configs
            config = yaml.safe_load(output_of("fit", *given, "--print_config"))
            line += self.budget(config, rest)
            line += [x for word in rest for x in WHOLE_EPISODES.get(word, ())]
        # Lightning starts further ranks by repeating the program's own line.
        output = runs.run_program(*line).stdout if "--trainer.devices" in rest else output_of(*line)
        assert command != "fit" or "Finished at" in output
        for flag, path in itertools.pairwise(rest):
            assert flag not in ("--out", "--video", "--run_dir") or Path(path).exists()

    def budget(self, config, typed):
        data, rounds = config["data"], next(self.rounds)
        sizes = {"total_steps": 64 * rounds, "total_episodes": 4 * rounds, "total_updates": 8}
        sizes |= {"steps_per_round": 64, "updates_per_round": 1, "batch_size": 32}
        flags = [f"--data.{key}={size}" for key, size in sizes.items() if data[key]]
        flags += ["--data.warmup_steps=32"] * bool(data["warmup_steps"])
        if (data["env"]["num_envs"] or 0) > 2 and "--data.env.num_envs" not in typed:
            flags += ["--data.env.num_envs=2"]
        flags += ["--model.epochs=1"] * ("epochs" in config["model"]["init_args"])
        if (data["buffer"]["init_args"].get("capacity") or 0) > 2000:
            flags += ["--data.buffer.capacity=2000"]
        return [*flags, "--evaluation.episodes=1", "--evaluation.max_episode_steps=50"]


def parse_command(command, rest):
    if command == "fit":
        output_of("fit", *rest, "--print_config")
    else:
        with patch(f"lightning_rl.cli.{command}.run") as run:
            output_of(command, *rest)
        assert all("." in x for x in run.call_args.args[0].overrides if x.startswith("--"))


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0]


def require(extras):
    """The extras must exist. A page is skipped without a simulator that CI would install."""
    for extra in extras:
        for name in map(name_of, EXTRAS[extra]):
            if extra in bootstrap.SIMULATORS and not any(
                importlib.metadata.distributions(name=name)
            ):
                pytest.skip(f"needs the extra {extra}")


@pytest.fixture
def clone(monkeypatch):
    """Make the test's folder look like a clone, and forget the reader's modules afterwards."""
    Path("checkpoints").mkdir()
    for name in ("benchmarks", "configs", "examples", "checkpoints/pretrained"):
        Path(name).symlink_to(ROOT / name)
    for name, text in READERS_FILES.items():
        Path(name).write_text(text)
    os.environ.update(READERS_VARIABLES, PYTHONPATH=str(ROOT), SDL_VIDEODRIVER="dummy")
    # What the reader types in a game: each cell in turn, until one is free.
    monkeypatch.setattr(sys, "stdin", StringIO("\n".join("123456789" * 3)))
    monkeypatch.setattr(sys, "path", [*sys.path, os.getcwd()])
    yield
    for path in Path().glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if "```" in text])
def test_every_block_of_a_page_runs(page, clone):
    if "onnx" in TEXTS[page]:
        pytest.importorskip("onnxscript")
    blocks, reader = BLOCK.findall(TEXTS[page]), Reader()
    assert 2 * len(blocks) == len(re.findall(r"^ *```", TEXTS[page], re.M))
    for language, file, text in blocks:
        reader.follow(language, file, textwrap.dedent(text))


@pytest.mark.parametrize("words", ONLY_PARSED)
def test_no_excuse_outlives_its_command(words):
    assert any(words in block for text in TEXTS.values() for *_, block in BLOCK.findall(text))
