"""Temporary suppression of the ONNX tools' log messages."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def suppress_log_warnings(*loggers: logging.Logger) -> Iterator[None]:
    """Raise the level of `loggers` to ERROR inside the block, and restore it afterwards."""
    with ExitStack() as restore_stack:
        for logger in loggers:
            restore_stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        # `logging.warning` calls `basicConfig` if the root logger has no handler, which would make
        # the caller's later `basicConfig` a no-op.
        if logging.root in loggers and not logging.root.handlers:
            handler = logging.StreamHandler()
            logging.root.addHandler(handler)
            restore_stack.callback(logging.root.removeHandler, handler)
        yield
