"""NumPy's and Python's global generators, which many environments draw from."""

import random
from typing import Any

import numpy as np

KEY = "global_generators"


def seed(number: int) -> None:
    np.random.seed(number % 2**32)
    random.seed(number)


def save() -> tuple[Any, ...]:
    version, words, gauss = random.getstate()
    return np.random.get_state(), (version, np.array(words), gauss)  # An array saves far quicker.


def load(state: tuple[Any, ...]) -> None:
    numpy_state, (version, words, gauss) = state
    np.random.set_state(numpy_state)
    random.setstate((version, tuple(map(int, words)), gauss))
