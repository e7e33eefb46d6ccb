"""Consumers of training records: the progress bar and TensorBoard."""

import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from dlsm.engine.artifacts.run_directory import TENSORBOARD_DIRECTORY, RunDirectory
from dlsm.engine.artifacts.training_log import read_log
from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.paths import StrPath, is_uri, redact_uri
from dlsm.engine.training.runtime import LogRecord

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

logger = logging.getLogger("dlsm")

type ProgressCallback = Callable[[LogRecord], None]

BAR_FORMAT = "training {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}"
FILE_REFRESH_SECONDS = 5  # If standard error is not a terminal, every refresh adds a line.


def check_tensorboard(out: StrPath) -> None:
    """Raise `DlsmError` if TensorBoard events cannot be written for a run at `out`."""
    if is_uri(out):
        raise DlsmError(f"`tensorboard=True` needs a local `out`, not {redact_uri(out)}.")
    if importlib.util.find_spec("tensorboard") is None:
        raise DlsmError("`tensorboard=True` needs TensorBoard; run `pip install tensorboard`.")


@contextmanager
def open_progress_callback(run: RunDirectory, show_bar: bool, use_tensorboard: bool) -> Iterator[ProgressCallback]:
    """Yield a function that passes each training record to the enabled consumers."""
    with ExitStack() as stack:
        consumers: list[ProgressBar | TensorBoardWriter] = []
        if show_bar:
            consumers.append(stack.enter_context(closing(ProgressBar())))
        if use_tensorboard:
            consumers.append(stack.enter_context(closing(TensorBoardWriter(run))))

        def report_progress(record: LogRecord) -> None:
            for consumer in consumers:
                consumer.add_record(record)

        yield report_progress


class ProgressBar:
    """A bar that starts at the first record, so that the time estimate excludes set-up and resumed work."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._validation_text = ""
        logger.addFilter(self._clear_line)

    def add_record(self, record: LogRecord) -> None:
        """Move the bar to `record`."""
        if "validation" in record:
            self._validation_text = ", valid AUC {auc:.4f} MRR {mrr:.3f}".format(**record["validation"])
        postfix = f"{record['edges_per_second']:,.0f} edges/s, loss {record['loss']:.3f}{self._validation_text}"
        fraction = record["done"]
        if self._bar is None:
            self._bar = tqdm(total=1.0, initial=fraction, postfix=postfix, bar_format=BAR_FORMAT, miniters=0)
            if not sys.stderr.isatty():
                self._bar.mininterval = self._bar.maxinterval = FILE_REFRESH_SECONDS
        self._bar.set_postfix_str(postfix, refresh=False)
        if fraction < self._bar.n:  # Restarted workers have returned to a checkpoint.
            self._bar.n = self._bar.last_print_n = self._bar.initial = fraction
        self._bar.update(fraction - self._bar.n)

    def close(self) -> None:
        """Draw the final state."""
        logger.removeFilter(self._clear_line)
        if self._bar is not None:
            self._bar.close()

    def _clear_line(self, record: logging.LogRecord) -> bool:
        """Erase the bar before a log message, which would otherwise continue its line."""
        if self._bar is not None:
            self._bar.clear()
        return True


class TensorBoardWriter:
    """Writes one event per step and metric. Earlier steps, and all steps of a finished run, come from the run's log."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._writer: SummaryWriter | None = None
        self._last_step = 0
        if run.summary is not None:
            self._restart_events(read_log(run.log_path, run.summary["steps"]))

    def add_record(self, record: LogRecord) -> None:
        """Write the metrics of `record`."""
        if self._writer is None or record["step"] <= self._last_step:  # Training has resumed from a checkpoint.
            self._restart_events([each for each in read_log(self._run.log_path) if each["step"] < record["step"]])
        self._write_scalars(record)

    def close(self) -> None:
        """Flush and close the event file."""
        if self._writer is not None:
            self._writer.close()

    def _restart_events(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Replace all events with `records`."""
        from torch.utils.tensorboard import SummaryWriter

        self.close()
        directory = self._run.path / TENSORBOARD_DIRECTORY
        for event_file in directory.glob("events.out.tfevents.*"):
            event_file.unlink()
        self._writer = SummaryWriter(str(directory), flush_secs=2)
        for record in records:
            self._write_scalars(record)

    def _write_scalars(self, record: Mapping[str, Any]) -> None:
        assert self._writer is not None
        scalars = {"train/loss": record["loss"], "train/edges_per_second": record["edges_per_second"]}
        scalars |= {f"validation/{name}": value for name, value in record.get("validation", {}).items()}
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, record["step"])
        self._last_step = record["step"]
