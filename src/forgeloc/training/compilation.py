"""The check that `torch.compile` works on this machine."""

import logging
import warnings

import torch

from forgeloc.errors import ForgelocError

log = logging.getLogger(__name__)


def _compute_probe(values: torch.Tensor) -> torch.Tensor:
    """An elementwise function that needs a generated kernel."""
    return values.sin() + 1


def check_compiler(device: str, *, is_required: bool) -> bool:
    """Compile a small function for `device`, and return whether that succeeded.

    Raises:
        ForgelocError: It failed and `is_required`. Otherwise a failure logs a warning.
    """
    # A cached kernel would conceal that the compiler is missing.
    disabled_caches = torch.compiler.config.patch(force_disable_caches=True)  # type: ignore[attr-defined]
    try:
        with disabled_caches, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.compile(_compute_probe)(torch.zeros(8, device=device))
    except Exception as error:  # The backends raise unrelated classes.
        cause = str(error).strip().partition("\n")[0]
        message = f"torch.compile does not work on this machine ({cause})"
        if is_required:
            raise ForgelocError(
                f"compile=true, but {message}; install a C++ compiler or pass compile=false"
            ) from error
        log.warning("%s; training without it", message)
        return False
    return True
