"""Small datasets in the native layouts of the detector's training data."""

import numpy as np
from PIL import Image

from helpers import make_forgery, make_image, make_mask, save_image


def write_voc(root, seeds):
    """Write one image per seed. All but the first have two objects that share a void border."""
    root = root / "VOCdevkit/VOC2012"
    labels = np.zeros(make_mask().shape, np.uint8)
    labels[8:32, 8:44] = 255
    labels[10:30, 10:25], labels[10:30, 27:42] = 1, 2
    mask = Image.fromarray(labels)
    mask.putpalette([level for index in range(256) for level in (index, 0, 0)])
    for seed in seeds:
        save_image(root / f"JPEGImages/2007_{seed:06}.jpg", make_image(seed))
    for directory in ("SegmentationObject", "SegmentationClass"):
        (root / directory).mkdir()
        for seed in seeds[1:]:
            mask.save(root / directory / f"2007_{seed:06}.png")


def write_duts(root, seeds):
    for seed in seeds:
        save_image(root / f"DUTS-TR/DUTS-TR-Image/n0_{seed}.jpg", make_image(seed))
        save_image(root / f"DUTS-TR/DUTS-TR-Mask/n0_{seed}.png", make_mask())


def write_cocoglide(root, seeds):
    lines = ["real,fake,mask,prompt"]
    for seed in seeds:
        files = {
            f"real/dining table_{seed}.png": make_image(seed),
            f"fake/glide_inpainting_val2017_{seed}_up.png": make_forgery(
                make_image(seed), make_mask()
            ),
            f"mask/dining table_{seed}_mask.png": make_mask(),
        }
        for name, pixels in files.items():
            save_image(root / name, pixels)
        lines.append(",".join([*files, "dining table"]))
    (root / "table.csv").write_text("\n".join(lines), encoding="utf-8-sig")


def write_casia(root, seeds, prefix, digit_count):
    for seed in seeds:
        number = f"{seed:0{digit_count}}"
        stem = f"{prefix}_S_NNN_A_ani{number}_ani{number}_{number}"
        save_image(root / f"Au/Au_ani_{number}.jpg", make_image(seed))
        save_image(root / f"{prefix}/{stem}.jpg", make_forgery(make_image(seed), make_mask()))
        save_image(root / f"gt/{stem}_gt.png", make_mask())
