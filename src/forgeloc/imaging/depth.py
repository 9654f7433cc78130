"""Conversion of samples with more than 8 bits, whose range files rarely declare, to 8 bits."""

import numpy as np

_MIN_BIT_DEPTH = 8
# Floating-point highlights may exceed white, so the range is inferred without them.
_FLOAT_PEAK_PERCENTILE = 99
_MAX_UNIT_RANGE_PEAK = 2
# With a higher peak, floating-point samples are on the scale of an integer type.
_MIN_INTEGER_RANGE_PEAK = 32


def _infer_bit_depth(peak: float) -> int:
    """Return the smallest even bit depth, at least 8, that holds `peak`."""
    bit_count = max(_MIN_BIT_DEPTH, int(max(peak, 0)).bit_length())
    return bit_count + bit_count % 2


def infer_white_level(samples: np.ndarray) -> float:
    """Return the value of `samples` that stands for white, such as 4095 for 12-bit data."""
    if samples.dtype.kind != "f":
        return 2 ** _infer_bit_depth(samples.max()) - 1
    finite_samples = samples[np.isfinite(samples)]
    if not finite_samples.size:
        return 1
    peak = float(np.percentile(finite_samples, _FLOAT_PEAK_PERCENTILE, method="higher"))
    if peak <= _MAX_UNIT_RANGE_PEAK:
        return 1
    return peak if peak < _MIN_INTEGER_RANGE_PEAK else 2.0 ** _infer_bit_depth(peak) - 1


def reduce_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` linearly from 0 to their white level to uint8. NaN becomes 0."""
    if samples.dtype.kind != "f":
        shift = _infer_bit_depth(samples.max()) - _MIN_BIT_DEPTH
        return (np.maximum(samples, 0) >> shift).astype(np.uint8)
    fractions = np.clip(samples.astype(np.float32) / infer_white_level(samples), 0, 1)
    return np.rint(255 * np.nan_to_num(fractions)).astype(np.uint8)
