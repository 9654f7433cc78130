"""The user's modules that a config or checkpoint may name. Imports no PyTorch."""

import os


def get_trusted_modules() -> list[str]:
    """Return the names in `$FORGELOC_MODULES`, which commas or spaces separate."""
    return os.environ.get("FORGELOC_MODULES", "").replace(",", " ").split()
