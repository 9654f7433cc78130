"""A reference-counted context manager for process-wide settings."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from threading import Lock


class SharedContext:
    """Enters a context when the first thread enters, and exits it when the last thread exits.

    If each of two overlapping calls restored the value that it had read on entry, the later call
    would restore the modified value, and the setting would stay modified.

    Args:
        context_factory: Returns a context manager that applies the setting and restores it.
    """

    def __init__(self, context_factory: Callable[[], AbstractContextManager[object]]) -> None:
        self._context_factory = context_factory
        self._exit_stack = ExitStack()
        self._lock = Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._exit_stack.enter_context(self._context_factory())
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._exit_stack.close()
