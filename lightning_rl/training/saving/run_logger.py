"""A run's TensorBoard log, continued across resumes with no gap and no duplicate."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from lightning_rl.core.errors import notices
from lightning_rl.system.files import naming_write_failure
from lightning_rl.training.lightning.internals import event_writer
from lightning_rl.training.saving.journals import Extent

EVENT_FILES = "events.out.tfevents.*"
_PIECE_BYTES = 1 << 20


class RunLogger(TensorBoardLogger):
    """Writes straight into the run's folder, which it asks for when it first needs it."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        super().__init__("", name="", version="", default_hp_metric=False, flush_secs=10)
        self._extents: dict[str, Extent] = {}

    @property
    def save_dir(self) -> str:
        return str(self._folder())

    root_dir = log_dir = save_dir

    def forget_from(self, step: int) -> None:
        """Hide what an earlier process logged from `step` on, after the checkpoint it left.

        TensorBoard ignores a folder's first such mark, so a new run makes one too.
        """
        self._open_as_newest()
        mark = Event(step=step, session_log=SessionLog(status=SessionLog.START))
        event_writer(self).add_event(mark)

    def _open_as_newest(self) -> None:
        """TensorBoard reads files in the order of their names, which only tell the second."""
        folder = Path(self.save_dir)
        earlier, writer = set(folder.glob(EVENT_FILES)), self.experiment
        for ours in set(folder.glob(EVENT_FILES)) - earlier:
            if earlier and ours < max(earlier):
                writer.close()
                ours.unlink()
                time.sleep(1)  # The writer opens another file at its next use.

    def check(self, extents: Mapping[str, Sequence[int]]) -> None:
        """Say which files no longer start with what a checkpoint's `extents` describe."""
        for name, extent in extents.items():
            path = Path(self.save_dir) / name
            found = _grown(Extent(), path, extent[0])
            if found == tuple(extent):
                self._extents[name] = found
            else:
                notices.warning("%s is damaged or missing, so the curves lack some points.", path)

    def flush(self) -> dict[str, tuple[int, int | None]]:
        """Return how far each file is written."""
        with naming_write_failure(Path(self.save_dir) / EVENT_FILES):
            self.experiment.flush()
        self._extents = {
            path.name: _grown(self._extents.get(path.name, Extent()), path)
            for path in Path(self.save_dir).glob(EVENT_FILES)
        }
        return {name: (size, checksum) for name, (size, checksum) in self._extents.items()}

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:  # type: ignore[override]
        with naming_write_failure(Path(self.save_dir) / EVENT_FILES):
            # One event for all the values costs a tenth of one event each.
            values = [Summary.Value(tag=name, simple_value=float(x)) for name, x in metrics.items()]
            event_writer(self).add_summary(Summary(value=values), step)

    def finalize(self, status: str) -> None:
        with suppress(OSError):  # On a full disk, this must not hide the error that says so.
            super().finalize(status)

    def save(self) -> None:
        """`config.yaml` stands in for Lightning's `hparams.yaml`."""


def _grown(extent: Extent, path: Path, size: int = sys.maxsize) -> Extent:
    """Return `extent` with what follows it in the file, up to `size`."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(extent.size)
        while piece := file.read(min(_PIECE_BYTES, size - extent.size)):
            extent = extent.grown(piece)
    return extent
