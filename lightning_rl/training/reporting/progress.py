"""What a run shows while it trains, and what it says when it ends."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import pytorch_lightning as pl
from rich import progress
from rich.console import Console

from lightning_rl.envs.agents.config import RANDOM
from lightning_rl.envs.config import NO_ENV
from lightning_rl.envs.playing import Score
from lightning_rl.runs.checkpoint_file import BEST, LAST, command_line
from lightning_rl.settings.recording import is_placeholder
from lightning_rl.system.notebook import is_interactive, is_notebook
from lightning_rl.system.text import say, shell_line
from lightning_rl.training.context import callbacks_of, clock_of, data_of, learner_of
from lightning_rl.training.listener import EpisodeEnd, Listener
from lightning_rl.training.reporting.evaluator import Evaluator
from lightning_rl.training.reporting.notebook_view import NotebookView
from lightning_rl.training.saving.run_folder import RunFolder

_RECENT_EPISODES = 20
_SECONDS_PER_REDRAW, _SECONDS_PER_LINE = 0.2, 10.0
_SPEED_SAMPLES = 30


class Progress(Listener):
    """A bar on a terminal, a bar and the curve in a notebook, and plain lines anywhere else.

    With `leaves_the_bar`, that is Lightning's to show.
    """

    def __init__(self, folder: RunFolder, leaves_the_bar: bool = False) -> None:
        self._folder, self._leaves_the_bar = folder, leaves_the_bar
        self._bar: progress.Progress | None = None
        self._view: NotebookView | None = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        clock, source = clock_of(trainer), self._folder.resumed_from
        self._returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._evaluation: float | None = None
        self._marks = deque(
            [(time.monotonic(), clock.steps, clock.share_done)], maxlen=_SPEED_SAMPLES
        )
        if not trainer.is_global_zero:
            return
        weights = sum(p.numel() for p in pl_module.parameters() if p.requires_grad)
        how = f"{weights:,} weights, {pl_module.device}, {trainer.precision}"
        data = data_of(trainer)
        task = data.logged.name if data.logged and data.env.id == NO_ENV else data.env.name
        what = f"{type(pl_module).__name__} ({how}) on {task}"
        if source is None:
            say(f"Starting a new run of {what} in {self._folder.path}")
        else:
            say(f"Resuming {what} from {source}, at step {clock.steps:,}")
        if pl_module.compiled and not clock.finished:
            say("The first update is compiled, which can take half a minute or more.")
        console = Console()
        if is_notebook():
            self._view = NotebookView()
        elif console.is_terminal and not (console.is_dumb_terminal or self._leaves_the_bar):
            columns = (
                progress.BarColumn(bar_width=None),
                progress.TextColumn("{task.description}"),
            )
            self._bar = progress.Progress(*columns, console=console, auto_refresh=False)
            self._task = self._bar.add_task("", total=1)
            self._bar.start()

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        self._returns.extend(episode.total for _, episode in episodes)
        if self._view and episodes:
            self._view.add("training", episodes[-1].step, fmean(self._returns))

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        self._evaluation = score.headline
        if self._view:
            self._view.add("evaluation", clock_of(trainer).steps, score.headline)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        clock, now = clock_of(trainer), time.monotonic()
        period = _SECONDS_PER_REDRAW if self._bar or self._view else _SECONDS_PER_LINE
        is_early = now - self._marks[-1][0] < period and not clock.finished
        if is_early or self._leaves_the_bar or not trainer.is_global_zero:
            return
        self._marks.append((now, clock.steps, clock.share_done))
        then, steps, share = self._marks[0]
        speed = (clock.steps - steps) / max(now - then, 1e-9)
        parts = [f"{clock.steps:,}/{clock.total_steps:,} steps"]
        if clock.total_episodes:
            parts = [f"{clock.episodes:,}/{clock.total_episodes:,} episodes  {clock.steps:,} steps"]
        parts += [f"return {fmean(self._returns):.4g}"] if self._returns else []
        parts += [] if self._evaluation is None else [f"eval {self._evaluation:.4g}"]
        parts.append(f"{speed:,.0f} steps/s")
        if clock.share_done > share and not clock.finished:
            left = (now - then) * (1 - clock.share_done) / (clock.share_done - share)
            parts.append(f"{timedelta(seconds=round(left))} left")
        text = "  ".join(parts)
        if self._view:
            self._view.show(clock.share_done, text)
        elif self._bar is None:
            say(text)
        else:
            self._bar.update(self._task, completed=clock.share_done, description=text, refresh=True)

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._stop_bar()
        if self._folder.is_writing:
            say(self._farewell(trainer))

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        self._stop_bar()

    def _stop_bar(self) -> None:
        if self._view:
            self._view.draw()
            self._view = None
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _farewell(self, trainer: pl.Trainer) -> str:
        clock, path = clock_of(trainer), self._folder.path
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return f"The trial made {clock.updates} update(s), and keeps nothing."
        last = path / LAST
        # With no environment, only the best policy is sure to have an estimate.
        is_chosen = data_of(trainer).env.id == NO_ENV and (path / BEST).exists()
        policy = path / BEST if is_chosen else last
        is_reached = any(x.is_reached for x in callbacks_of(trainer, Evaluator))
        ending = "Reached evaluation.stop_at" if is_reached else "Stopped"
        ending = "Finished" if clock.finished else ending
        lines = [f"{ending} at step {clock.steps:,}. The run is in {path}"]
        if clock.finished and not clock.updates:
            lines.append("Nothing was learned, as the run ended within data.warmup_steps.")
        if not learner_of(trainer).deterministic:
            lines.append(f"{LAST} draws its actions; see evaluation.deterministic.")
        if last.exists() and not (clock.finished or is_reached):
            lines.append(f"  Resume:  {self._way_to_resume(trainer)}")
        if policy.exists() and not _is_in_python_only(trainer):
            lines.append(self._next_step(trainer, policy))
        lines.append(f"  Plot:    {shell_line(['tensorboard', '--logdir', str(path)])}")
        return "\n".join(lines)

    def _way_to_resume(self, trainer: pl.Trainer) -> str:
        path = self._folder.path
        if _is_in_python_only(trainer) or is_interactive():
            return f"the same call, with run_dir={str(path)!r} and ckpt_path='last'"
        return command_line("fit", path / LAST, self._folder.config)

    def _next_step(self, trainer: pl.Trainer, policy: Path) -> str:
        config = self._folder.config
        if data_of(trainer).agents.pool_share:  # Against itself, a policy's return says nothing.
            return f"  Match:   {command_line('match', policy, config, RANDOM)}"
        if data_of(trainer).env.id != NO_ENV:
            return f"  Test:    {command_line('test', policy, config)}"
        out = shell_line(["--out", str(policy.with_suffix(".onnx"))])
        return f"  Export:  {command_line('export', policy, config)} {out}"


def _is_in_python_only(trainer: pl.Trainer) -> bool:
    """Whether no command could make the run's environment."""
    name = data_of(trainer).env.name
    return is_placeholder(name) or name.startswith("__main__.")
