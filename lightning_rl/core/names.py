"""What an environment's actions, objectives and observations are called."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Names:
    """Each is empty where nothing is known, and the methods then give a number.

    Attributes:
        actions: for each branch, its choices.
        observations: the entries of a vector observation.
    """

    actions: tuple[tuple[str, ...], ...] = ()
    branches: tuple[str, ...] = ()
    objectives: tuple[str, ...] = ()
    observations: tuple[str, ...] = ()

    def action(self, branch: int, choice: int) -> str:
        return self.actions[branch][choice] if self.actions else str(choice)

    def branch(self, k: int) -> str:
        return self.branches[k] if self.branches else f"branch {k}"

    def objective(self, k: int) -> str:
        return self.objectives[k] if self.objectives else f"objective {k}"

    def observation(self, k: int) -> str:
        return self.observations[k] if self.observations else f"observation[{k}]"
