"""Reading a run's training log."""

import json
from pathlib import Path
from typing import Any

from dlsm.engine.storage.manifest import make_corrupt_file_error


def read_log(path: Path, last_step: int | None = None) -> list[dict[str, Any]]:
    """Return the complete records of the log at `path`. A line that is still being written is omitted.

    Args:
        last_step: For a finished run, the step of its last record.

    Raises:
        DlsmError: A line is not JSON, or the log ends before `last_step`.
    """
    if last_step is None and not path.is_file():
        return []
    try:
        records = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
    except (FileNotFoundError, ValueError) as error:
        raise make_corrupt_file_error(path, error) from None
    if last_step is not None and (not records or records[-1]["step"] < last_step):
        raise make_corrupt_file_error(path, f"it ends before step {last_step}")
    return records
