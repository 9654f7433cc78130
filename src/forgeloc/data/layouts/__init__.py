"""The registry of on-disk dataset layouts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from forgeloc.data.layouts import casia, cocoglide, folder, lists, photos, public
from forgeloc.data.layouts.naming import find_split_name, tokenize_name
from forgeloc.data.sample import FORGED_KINDS, SPLICE, Listing
from forgeloc.errors import ForgelocError


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """A convention for storing images, masks and labels.

    Attributes:
        expected_files: Description of the files, for error messages.
        download_source: Where a public dataset can be obtained.
        default_kinds: The kinds of forgery in the AMSEANet paper's protocol for this dataset.
        default_counts: The numbers of train, val and test forgeries in that protocol.
        allows_empty_masks: Whether an empty mask is the format's label for an authentic image.
    """

    expected_files: str
    download_source: str | None = None
    default_kinds: tuple[str, ...] = FORGED_KINDS
    default_counts: tuple[int, int, int] | None = None
    allows_empty_masks: bool = False

    @abstractmethod
    def list_samples(self, root: Path, base: Path) -> Listing:
        """List the dataset at `root` without decoding images; empty if there is none.

        Paths in list files are relative to `base`.
        """


@dataclass(frozen=True)
class DirectoryLayout(Layout):
    """A layout that is defined by the names in a directory tree."""

    read_directory: Callable[[Path], Listing]

    def list_samples(self, root: Path, base: Path) -> Listing:
        """List the directory `root`."""
        return self.read_directory(root) if root.is_dir() else Listing()


@dataclass(frozen=True)
class ListLayout(Layout):
    """A layout that is defined by list files.

    Attributes:
        read_list: Takes the path of one list and the base directory of the paths in it.
        find_lists: Returns the lists to read if the root is a directory.
    """

    read_list: Callable[[Path, Path], Listing]
    find_lists: Callable[[Path], list[Path]]

    def list_samples(self, root: Path, base: Path) -> Listing:
        """Read the lists that `root` denotes: a file, a directory or a glob pattern."""
        if root.is_dir():
            paths = self.find_lists(root)
        else:
            paths = [root] if root.exists() else sorted(root.parent.glob(root.name))
        splits = [find_split_name(tokenize_name(path.stem)) for path in paths]
        # Lists such as train.txt and test.txt define a split, but one of them alone does not.
        defines_split = len(set(splits)) > 1
        combined = Listing()
        for path, split in zip(paths, splits, strict=True):
            listing = self.read_list(path, base)
            if defines_split:
                listing.samples = [
                    replace(sample, split=sample.split or split) for sample in listing.samples
                ]
            combined.extend(listing)
        return combined


LAYOUTS: dict[str, Layout] = {
    "casia1": DirectoryLayout(
        casia.read_casia1,
        expected_files="Au/Au_*.jpg, Sp/Sp_*.jpg and, in any subdirectory, the masks Sp_*_gt.png",
        download_source="https://github.com/namtpham/casia1groundtruth",
    ),
    "casia2": DirectoryLayout(
        casia.read_casia2,
        expected_files=(
            "Au/Au_*.jpg, Tp/Tp_*.{jpg,tif} and, in any subdirectory, the masks Tp_*_gt.png"
        ),
        download_source="https://github.com/namtpham/casia2groundtruth",
        default_kinds=(SPLICE,),
        default_counts=(1300, 100, 200),
    ),
    "columbia": DirectoryLayout(
        public.read_columbia,
        expected_files="4cam_auth/, 4cam_splc/ and 4cam_splc/edgemask/",
        download_source="https://www.ee.columbia.edu/ln/dvmm/downloads/authsplcuncmp/",
        default_counts=(125, 10, 45),
    ),
    "nist16": DirectoryLayout(
        public.read_nist16,
        expected_files=(
            "probe/ and reference/manipulation/ with NC2016-manipulation-ref.csv and mask/"
        ),
        download_source="https://mfc.nist.gov (Nimble Challenge 2016)",
        default_kinds=(SPLICE,),
        default_counts=(180, 15, 60),
    ),
    "coverage": DirectoryLayout(
        public.read_coverage,
        expected_files="image/N.tif, image/Nt.tif and mask/Nforged.tif",
        download_source="https://github.com/wenbihan/coverage",
    ),
    "imd2020": DirectoryLayout(
        public.read_imd2020,
        expected_files="one directory per source image with *_orig.jpg, NAME.jpg and NAME_mask.png",
        download_source="https://staff.utia.cas.cz/novozada/db/",
    ),
    "korus": DirectoryLayout(
        public.read_korus,
        expected_files="CAMERA/tampered-realistic/, CAMERA/ground-truth/ and CAMERA/pristine/",
        download_source="https://pkorus.pl/downloads (Realistic Tampering Dataset)",
    ),
    "comofod": DirectoryLayout(
        public.read_comofod,
        expected_files="NNN_F.png, NNN_O.png and NNN_B.png",
        download_source="https://www.vcl.fer.hr/comofod/",
    ),
    "dso1": DirectoryLayout(
        public.read_dso1,
        expected_files="DSO-1/{splicing,normal}-NN.png and DSO-1-Fake-Images-Masks/",
        download_source="the RECOD lab at Unicamp (Carvalho et al. 2013)",
    ),
    "micc_f220": DirectoryLayout(
        public.read_micc_f220,
        expected_files="the images and groundtruthDB_220.txt in one directory",
        download_source="the MICC at the University of Florence (Amerini et al. 2011)",
    ),
    "pscc": DirectoryLayout(
        folder.read_folder_layout,
        expected_files="authentic/ and {splice,splice_randmask,copymove,inpainting}/{fake,mask}/",
        download_source="https://github.com/proteus1991/PSCC-Net",
    ),
    "cocoglide": DirectoryLayout(
        cocoglide.read_cocoglide,
        expected_files="table.csv, fake/, real/ and mask/",
        download_source="https://github.com/grip-unina/TruFor",
    ),
    "voc": DirectoryLayout(
        photos.read_voc,
        expected_files="JPEGImages/ and SegmentationObject/",
        download_source="http://host.robots.ox.ac.uk/pascal/VOC/voc2012/",
    ),
    "duts": DirectoryLayout(
        photos.read_duts,
        expected_files="DUTS-TR-Image/ and DUTS-TR-Mask/",
        download_source="http://saliencydetection.net/duts/",
    ),
    "photos": DirectoryLayout(
        photos.read_photos,
        expected_files="authentic images, and optionally masks/ with their object masks",
    ),
    "folder": DirectoryLayout(
        folder.read_folder_layout,
        expected_files=(
            "images/ and masks/ (or Tp/ and Gt/) with matching names, and optionally authentic/"
        ),
    ),
    "manifest": ListLayout(
        lists.read_manifest,
        find_lists=lambda directory: sorted(directory.glob("manifest.csv")),
        expected_files="a CSV file with the columns image and mask",
    ),
    "list": ListLayout(
        lists.read_text_list,
        find_lists=lambda directory: sorted(directory.glob("*.txt")),
        expected_files="a text file with one `image mask` row per image",
    ),
    "imdlbenco": ListLayout(
        lists.read_imdlbenco,
        find_lists=lambda directory: [directory],  # IMDL-BenCo accepts a directory as a list.
        expected_files="a JSON file, or a directory with Tp/ and Gt/",
        allows_empty_masks=True,
    ),
}


def get_layout(name: str) -> Layout:
    """Return the entry `name` of `LAYOUTS`; raise `ForgelocError` if there is none."""
    if name not in LAYOUTS:
        raise ForgelocError(f"layout must be one of {', '.join(LAYOUTS)}, got {name!r}")
    return LAYOUTS[name]
