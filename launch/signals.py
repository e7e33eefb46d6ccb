"""Deferred handling of Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupt() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether SIGINT or SIGTERM has arrived. A second signal acts immediately.

    Outside the main thread, where Python cannot install handlers, the function always returns False.
    """
    is_received = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def record_signal(*_: object) -> None:
        is_received.set()
        restore_handlers()

    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield is_received.is_set
    finally:
        restore_handlers()
