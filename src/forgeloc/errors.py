"""Errors that a user can act on; entry points print them without a traceback."""

from pathlib import Path


class ForgelocError(Exception):
    """Invalid input or usage. The message states the cause and, if there is one, the remedy."""


class FileError(ForgelocError):
    """A file or directory cannot be used.

    Attributes:
        path: The file or directory.
        cause: The reason, without the path.
    """

    def __init__(self, path: str | Path, cause: str = "") -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        # DataLoader rebuilds a worker's exception from its message alone, so `cause` is empty.
        return f"{self.path}: {self.cause}" if self.cause else str(self.path)


class Refused(ForgelocError):  # noqa: N818 (documented name)
    """A detector cannot process this image, usually for lack of a reference of the same scene."""
