"""Development of camera RAW files with the optional package rawpy."""

import io

import numpy as np

from forgeloc.imaging.pillow_settings import check_pixel_count

# Maps LibRaw's `flip` to the EXIF orientation.
_ORIENTATIONS_BY_FLIP = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}


def develop_raw(data: bytes) -> tuple[np.ndarray, int]:
    """Demosaic the sensor data of the RAW file `data`, with the camera's white balance.

    Returns:
        uint8 RGB pixels in stored orientation, and the EXIF orientation that displays them.

    Raises:
        NotImplementedError: rawpy is not installed, or does not support the file.
        ValueError: The file is damaged.
    """
    try:
        import rawpy
    except ImportError as error:
        raise NotImplementedError(
            "a camera RAW file, which needs rawpy: install forgeloc with the extra `raw`"
        ) from error
    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            check_pixel_count(raw.sizes.width, raw.sizes.height)
            orientation = _ORIENTATIONS_BY_FLIP.get(raw.sizes.flip, 1)
            return raw.postprocess(use_camera_wb=True, user_flip=0), orientation
    except rawpy.LibRawFileUnsupportedError as error:
        raise NotImplementedError(
            "a camera RAW file that is damaged, or that LibRaw does not support"
        ) from error
    except rawpy.LibRawError as error:
        raise ValueError(f"camera RAW file: {type(error).__name__}") from error
