"""Hardware-dependent defaults: precision, loader workers, compilation and the allocator."""

import ctypes
import platform

import torch
from lightning.pytorch.utilities import suggested_max_num_workers

from forgeloc.models.network import Network

# Compilation takes minutes, so it saves time only in runs of at least this length.
_MIN_COMPILE_STEPS = 3000
_MIN_COMPILE_MINUTES = 20
# Parameter numbers of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def _has_native_bf16(device: str) -> bool:
    """Return whether `device` has bf16 instructions."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def select_precision(requested: str, device: str) -> str:
    """Return Lightning's precision name; `auto` selects bf16 if `device` supports it natively.

    fp16 is never selected, because AMSEANet's gates overflow it.
    """
    if requested != "auto":
        return requested
    return "bf16-mixed" if _has_native_bf16(device) else "32-true"


def select_worker_count(requested: int | None, device: str, device_count: int = 1) -> int:
    """Return the number of DataLoader worker processes per device; None selects the default.

    The default divides the cores that this process may use among the machine's `device_count`.
    """
    if requested is not None:
        return requested
    # On a CPU the network needs every core, and loading is a small fraction of a step.
    return 0 if device == "cpu" else suggested_max_num_workers(device_count)


def get_first_device(devices: int | list[int] | str, device: str) -> str:
    """Return the name of the first device that Lightning uses for its `devices` argument."""
    return f"{device}:{devices[0]}" if isinstance(devices, list) and device != "cpu" else device


def count_devices(devices: int | list[int] | str, device: str) -> int:
    """Return the number of processes that Lightning starts for its `devices` argument."""
    if isinstance(devices, list):
        return len(devices)
    if devices in ("auto", -1):
        return 1 if device == "cpu" else torch.accelerator.device_count()
    return int(devices)


def is_compilation_beneficial(
    network: Network, device: str, total_steps: int, limit_minutes: float | None
) -> bool:
    """Return whether `torch.compile` is expected to shorten the run."""
    is_long_run = total_steps >= _MIN_COMPILE_STEPS and (
        limit_minutes is None or limit_minutes >= _MIN_COMPILE_MINUTES
    )
    # Without bf16, convolutions dominate a CPU step, and compilation does not speed them up.
    has_speedup = device == "cuda" or (network.compile_on_cpu and _has_native_bf16(device))
    return is_long_run and has_speedup


def retain_freed_memory() -> None:
    """Make glibc's allocator retain freed memory, for the rest of the process.

    By default glibc unmaps each large tensor when it is freed, and the next CPU training step
    incurs the page faults again. The setting is process-wide, so only entry points call this.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
