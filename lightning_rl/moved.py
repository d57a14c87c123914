"""Import paths of earlier releases. They keep working, and give the objects of today."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_PACKAGE = "lightning_rl."
# Each old module, and the modules that now hold what it had.
MOVED = {
    "checks": ("settings.checks",),
    "cli.layers": ("cli.parsing.layers",),
    "cli.references": ("cli.parsing.references",),
    "cli.schema": ("cli.parsing.schema",),
    "cli.test": ("cli.arguments",),
    "cli.yaml_reader": ("cli.parsing.yaml_reader",),
    "envs.checked": ("envs.checked_env", "envs.records"),
    "envs.extras": ("envs.optional_packages",),
    "envs.make": ("envs.survey",),
    "envs.worker": ("envs.worker_main",),
    "envs.workers": ("envs.worker_runner",),
    "imports": ("settings.class_paths",),
    "networks.normalizer": ("networks.reward_scales",),
    "output": ("text",),
    "plain": ("serialization",),
    "settings": ("settings.recording",),
    "spaces": ("actions",),
    "tables": ("text",),
    "training.bsuite_results": ("training.reporting.bsuite_results",),
    "training.checkpoint_file": ("files",),
    "training.checkpointer": ("training.saving.checkpointer",),
    "training.children": ("training.processes.child_ranks",),
    "training.collector": ("training.collecting.collector",),
    "training.compiling": ("training.update.compiling",),
    "training.cpu_graphs": ("training.update.cpu_graphs",),
    "training.diagnostics": ("training.reporting.diagnostics",),
    "training.episode_reports": ("training.collecting.episode_reports",),
    "training.evaluator": ("training.reporting.evaluator",),
    "training.filming": ("training.reporting.camera",),
    "training.fitness": ("training.compatibility",),
    "training.inputs": ("training.reporting.input_pictures",),
    "training.journals": ("training.saving.journals",),
    "training.learner": ("training.update.loss_step",),
    "training.listener": ("training.context", "training.reporting.log"),
    "training.losses": ("training.update.losses",),
    "training.optimizers": ("training.update.optimizers",),
    "training.persistence": ("training.saving.weights", "training.checkpoint_file"),
    "training.progress": ("training.reporting.progress",),
    "training.rank_state": ("training.collecting.rank_state",),
    "training.render": ("training.reporting.render",),
    "training.run_folder": ("training.saving.run_folder",),
    "training.run_logger": ("training.saving.run_logger",),
    "training.signals": ("training.processes.signals",),
    "training.threads": ("training.processes.threads",),
    "training.training_log": ("training.reporting.training_log",),
    "training.update": ("training.update.updater",),
    "training.validation": ("training.update.held_out_loss",),
    "trust": ("settings.trust",),
}
_RENAMED = {"Learner": "LossStep"}


def forwarding(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for `module` that finds the names which have left it."""

    def find(name: str) -> Any:
        if not _is_asked_by_import(module, name):
            for home in MOVED[module.removeprefix(_PACKAGE)]:
                names = vars(importlib.import_module(_PACKAGE + home))
                if (current := _RENAMED.get(name, name)) in names:
                    return names[current]
        raise AttributeError(f"module '{module}' has no attribute '{name}'")

    return find


def _is_asked_by_import(module: str, name: str) -> bool:
    """An import asks a module for `__path__` and the like, and a package for its submodules."""
    if name.startswith("__"):
        return True
    is_package = hasattr(sys.modules[module], "__path__")
    return is_package and importlib.util.find_spec(f"{module}.{name}") is not None


class _OldPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Comes after Python's own finders, so it serves only the modules whose files are gone."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        is_old = name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED
        return importlib.machinery.ModuleSpec(name, self) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


def serve_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
