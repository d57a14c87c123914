"""NumPy's, Python's and torch's global generators, which many environments draw from."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

KEY = "global_generators"
_TRIAL_CALLS = 64


class _Generator(NamedTuple):
    seed: Callable[[int], Any]
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _generators() -> dict[str, _Generator]:
    found = {
        "numpy": _Generator(
            lambda x: np.random.seed(x % 2**32), np.random.get_state, np.random.set_state
        ),
        "random": _Generator(random.seed, random.getstate, random.setstate),
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = _Generator(
            torch.default_generator.manual_seed,
            lambda: torch.get_rng_state().numpy(),
            lambda state: torch.set_rng_state(torch.from_numpy(state)),
        )
        if torch.cuda.is_available():  # After the CPU's, whose seed `_set_gpu_states` may read.
            found["cuda"] = _Generator(torch.cuda.manual_seed_all, _gpu_states, _set_gpu_states)
    return found


def _gpu_states() -> list[np.ndarray]:
    """There are none before CUDA's first use, and asking for them would start it."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return []
    return [state.numpy() for state in torch.cuda.get_rng_state_all()]


def _set_gpu_states(states: Sequence[np.ndarray]) -> None:
    torch = sys.modules["torch"]
    if not states:  # Unused, they have the CPU's seed, as `torch.manual_seed` gives it to all.
        torch.cuda.manual_seed_all(torch.initial_seed())
    for device, state in enumerate(states[: torch.cuda.device_count()]):
        torch.cuda.set_rng_state(torch.from_numpy(state), device)


def seed(number: int) -> None:
    """Seed NumPy's and Python's. In the trainer's process, torch's belongs to the algorithm."""
    np.random.seed(number % 2**32)
    random.seed(number)


def save() -> tuple[Any, ...]:
    """Return NumPy's, Python's and each GPU's, which a simulator may use without the learner."""
    version, words, gauss = random.getstate()
    python_state = version, np.array(words), gauss  # An array saves far quicker.
    return np.random.get_state(), python_state, *_gpu_states()


def load(state: tuple[Any, ...]) -> None:
    numpy_state, (version, words, gauss), *gpu_states = state
    np.random.set_state(numpy_state)
    random.setstate((version, tuple(map(int, words)), gauss))
    if gpu_states and (cuda := _generators().get("cuda")):
        cuda.set(gpu_states)


def for_any_split(states: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each process saved them with its first row alone. Give them to the rows after it too."""
    latest = None
    return [state | {KEY: (latest := state[KEY] or latest)} for state in states]


def fingerprint() -> bytes:
    """Return what changes with any draw."""
    return pickle.dumps([generator.get() for generator in _generators().values()])


@contextmanager
def apart(seed: int) -> Iterator[None]:
    """Seed them all for a block, and put them back after it."""
    before = [(generator, generator.get()) for generator in _generators().values()]
    for generator, _ in before:
        generator.seed(seed)
    try:
        yield
    finally:
        for generator, state in before:
            generator.set(state)


class OwnStreams:
    """Lends the global generators to one environment, in states that follow its episode's seed.

    Its run then depends neither on the other copies nor on the process that steps it. Lending is
    slow, so after the first calls only those generators are lent that it has drawn from.
    """

    def __init__(self) -> None:
        self._trial_calls = _TRIAL_CALLS
        self._used: set[str] = set()
        self._states: dict[str, Any] = {}
        self._seed = 0

    def begin(self, seed: int) -> None:
        self._seed, self._states = seed, {}

    def lent_to(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (self._trial_calls or self._used):
                return function(*args, **kwargs)
            with self._lending():
                return function(*args, **kwargs)

        return call

    def state_dict(self) -> dict[str, Any]:
        states = {name: self._states[name] for name in self._used & self._states.keys()}
        return {"trial_calls": self._trial_calls, "states": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trial_calls, self._states = state["trial_calls"], dict(state["states"])
        self._used = set(self._states)

    @contextmanager
    def _lending(self) -> Iterator[None]:
        lent = {k: x for k, x in _generators().items() if self._trial_calls or k in self._used}
        before = {name: generator.get() for name, generator in lent.items()}
        for name, generator in lent.items():
            if name in self._states:
                generator.set(self._states[name])
            else:
                generator.seed(self._seed)
                self._states[name] = generator.get()
        self._trial_calls = max(0, self._trial_calls - 1)
        try:
            yield
        finally:
            for name, generator in lent.items():
                state = generator.get()
                if name in self._used or pickle.dumps(state) != pickle.dumps(self._states[name]):
                    self._used.add(name)
                    self._states[name] = state
                generator.set(before[name])
