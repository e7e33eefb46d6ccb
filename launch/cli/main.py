"""The entry point of the `dlsm` command."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from dlsm.engine.errors import DlsmError
from dlsm.launch.cli.commands import build_parser
from dlsm.launch.cli.messages import FlagFormatter
from dlsm.launch.cli.output import print_result

logger = logging.getLogger("dlsm")

INTERRUPTED_EXIT_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`. A user's error exits with a one-line message."""
    if arguments is None:
        _configure_garbage_collector()
    parser = build_parser()
    # A message may name an option of another command, as in "train again with `undirected=True`".
    formatter = FlagFormatter(parser.actions)
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        values = vars(parser.parse_args(arguments))
        formatter.actions |= values.pop("parser").actions
        as_json = values.pop("json", False)
        with redirect_stdout(sys.stderr):  # Standard output is for the result only, whatever a library prints.
            result = values.pop("handler")(**values)
        print_result(result, as_json)
    except BrokenPipeError:  # A reader such as `head` has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DlsmError, OSError) as error:
        sys.exit(f"dlsm: {formatter.rewrite_options(str(error))}")
    except KeyboardInterrupt:
        logger.info("Interrupted. Repeat the command to resume a run from its checkpoint.")
        sys.exit(INTERRUPTED_EXIT_STATUS)
    finally:
        logger.removeHandler(handler)


def _configure_garbage_collector() -> None:
    """Avoid full collections during imports and at exit: torch and numba create many long-lived objects."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
