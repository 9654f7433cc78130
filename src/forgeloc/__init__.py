"""Image forgery localization: find the tampered regions of an image."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forgeloc.inference.detector import Detector

__all__ = ["Detector"]

# These libraries would otherwise check for updates or send telemetry. They read the variables when
# they are imported, so an entry point would be too late. A value that the user has set is retained.
for _variable in ("NO_ALBUMENTATIONS_UPDATE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"):
    os.environ.setdefault(_variable, "1")


def __getattr__(name: str) -> Any:
    """Load the attributes on first access, so that `forgeloc --help` starts without NumPy."""
    if name == "Detector":
        from forgeloc.inference.detector import Detector

        return Detector
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
