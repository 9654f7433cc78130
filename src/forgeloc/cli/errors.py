"""The mapping from errors to exit codes, for the `forgeloc` command and the Hydra entry points."""

import sys

from forgeloc.errors import ForgelocError

# Errors that a user can correct. They are printed without a traceback.
USER_ERRORS = (ForgelocError, OSError)
ERROR_EXIT_CODE = 2
INTERRUPT_EXIT_CODE = 130


def report_error(error: Exception | str) -> int:
    """Print `error` to stderr and return the exit code for it."""
    print(f"error: {error}", file=sys.stderr)
    return ERROR_EXIT_CODE
