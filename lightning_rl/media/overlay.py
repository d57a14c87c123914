"""What the agent thinks, drawn under a game's picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from lightning_rl.core.spaces import Names

_LINE, _MARGIN = 16, 6
_BACKGROUND, _TEXT, _BAR, _CHOSEN = (24, 24, 24), (235, 235, 235), (70, 95, 130), (30, 150, 90)
_NARROWEST_CELL = 50


def write_text(picture: np.ndarray, text: str, x: int, y: int) -> None:
    """Write in place, with the text's lower left corner at x and y."""
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.36, _TEXT, 1, cv2.LINE_AA)


def with_overlay(
    picture: np.ndarray,
    numbers: Mapping[str, Any],
    branches: Sequence[np.ndarray] = (),
    chosen: Sequence[int] = (),
    names: Names | None = None,
) -> np.ndarray:
    """Return `picture` above a panel, whose size depends only on how many numbers there are.

    Args:
        numbers: Values by name. A vector has one for each objective, and gets a column.
        branches: The scores of each branch's actions, drawn as bars with the `chosen` one green.
    """
    width, names = picture.shape[1], names or Names()
    vectors = {name: np.ravel(value) for name, value in numbers.items() if np.size(value) > 1}
    texts = [f"{name} {np.ravel(x)[0]:.4g}" for name, x in numbers.items() if name not in vectors]
    rows = [_text_row(width, texts[start : start + 2], 2) for start in range(0, len(texts), 2)]
    table = [["", *vectors]] if vectors else []
    for k, values in enumerate(zip(*vectors.values(), strict=False)):
        table.append([names.objective(k), *(f"{x:.4g}" for x in values)])
    rows += [_text_row(width, line, len(line)) for line in table]
    per_row = max(1, (width - 2 * _MARGIN) // _NARROWEST_CELL)
    for k, (scores, action) in enumerate(zip(branches, chosen, strict=False)):
        shares = (scores - scores.min()) / max(float(np.ptp(scores)), 1e-12)
        cells = [(x, shares[i], i == action) for i, x in enumerate(scores)]
        columns = min(per_row, len(cells))
        if names.branches:
            rows.append(_text_row(width, [f"{names.branch(k)}:"], 1))
        for start in range(0, len(cells), columns):
            if names.actions:
                rows.append(_text_row(width, names.actions[k][start : start + columns], columns))
            rows.append(_bar_row(width, cells[start : start + columns], columns))
        rows.append(_blank(width, _MARGIN))
    return np.concatenate([picture, *rows])


def _blank(width: int, height: int = _LINE) -> np.ndarray:
    return np.full((height, width, 3), _BACKGROUND, np.uint8)


def _text_row(width: int, texts: Sequence[str], columns: int) -> np.ndarray:
    row, cell_width = _blank(width), (width - 2 * _MARGIN) // columns
    for column, text in enumerate(texts):
        left = _MARGIN + column * cell_width
        row[:, left:] = _BACKGROUND  # Cuts off a long name before it.
        write_text(row, text, left + 4, _LINE - 4)
    return row


def _bar_row(width: int, cells: Sequence[tuple[float, float, bool]], columns: int) -> np.ndarray:
    row, cell_width = _blank(width), (width - 2 * _MARGIN) // columns
    for column, (score, share, is_chosen) in enumerate(cells):
        left = _MARGIN + column * cell_width
        row[1:-1, left : left + 2 + int(share * (cell_width - 5))] = _CHOSEN if is_chosen else _BAR
        write_text(row, f"{score:.3g}", left + 4, _LINE - 4)
    return row
