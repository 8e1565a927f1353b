"""Reads a folder of images that has a subfolder for each class.

The classes may be at the top, as in `pets/cat/1.png`, or inside a folder for each split, as in
`pets/train/cat/1.png` and `pets/test/cat/2.png`.
"""

import collections
import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.arrays import ArraySplit, LoadedArrays
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.errors import UserError, first_line

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
# Pillow may use only these decoders, because some others, such as that of EPS, run a program.
DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# The names of each split's folder, in order of preference.
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
BYTES_PER_PIXEL = {"L": 1, "RGB": 3, "I": 4, "F": 4}  # By Pillow's name for the pixel mode.


def files_in(folder: Path) -> Iterator[Path]:
    """Yields the images at any depth inside the subfolders of `folder`."""
    for subfolder in _subfolders(folder):
        yield from (path for path in _all_files(subfolder) if path.suffix.lower() in SUFFIXES)


def read(folder: Path) -> LoadedArrays:
    """Loads each split as `(images, height, width, channels)`, labelled by the subfolders' names.

    Raises:
      UserError: If an image is damaged, or the images differ in size or in bits per pixel.
    """
    split_folders = _split_folders(folder)
    notes = []
    if len(split_folders) > 1 and split_folders[1].name.lower().startswith("val"):
        notes.append(f"The test set is {split_folders[1]}.")
    labels_by_split = [_class_by_image(split_folder) for split_folder in split_folders]
    labels = {path: label for split in labels_by_split for path, label in split.items()}
    if skipped := sorted(set(_all_files(folder)) - set(labels)):
        names = quote_names([str(path.relative_to(folder)) for path in skipped], at_most=3)
        notes.append(f"{folder}: left out {names}: not images of a class in either split.")
    if nested := [path for path, label in labels.items() if path.parent.name != label]:
        notes.append(
            f"{len(nested)} image(s) lie in deeper folders, as {nested[0]} does. Only the folder "
            "at the top gives the class."
        )
    mode, mode_notes = _common_mode(list(labels), folder)
    splits = []
    for split_folder, split_labels in zip(split_folders, labels_by_split, strict=True):
        x = np.stack([_read_pixels(path, mode) for path in split_labels])
        y = np.array(list(split_labels.values()))
        row_ids = [path.relative_to(split_folder) for path in split_labels]
        origin = RowOrigin(str(split_folder), row_ids, "image")
        splits.append(ArraySplit(x, y, origin, declares_classes=True))
    return LoadedArrays(splits, (*notes, *mode_notes))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in disk.list_folder(folder) if path.is_dir()]


def _all_files(folder: Path) -> Iterator[Path]:
    for path in disk.list_folder(folder):
        yield from _all_files(path) if path.is_dir() else [path]


def _split_folders(folder: Path) -> list[Path]:
    """Returns the training folder and any test folder, or `[folder]` if it holds the classes."""
    by_name = {subfolder.name.lower(): subfolder for subfolder in _subfolders(folder)}
    train = [by_name[name] for name in TRAIN_NAMES if name in by_name][:1]
    test = [by_name[name] for name in TEST_NAMES if name in by_name][:1]
    # A folder "train" with no subfolders and no test folder beside it is a class, as "bus" is.
    if not train or not (test or _subfolders(train[0])):
        return [folder]
    return train + test


def _class_by_image(split_folder: Path) -> dict[Path, str]:
    labels = {path: path.relative_to(split_folder).parts[0] for path in files_in(split_folder)}
    if not labels:
        raise UserError(
            f"{split_folder} has no subfolder of images. Give each class one, named for it."
        )
    classes = sorted(set(labels.values()))
    if all(re.search(rf"(?i)(?<![a-z]){split}", " ".join(classes)) for split in ("train", "test")):
        raise UserError(
            f"The folders in {split_folder}, {quote_names(classes)}, look like splits and not "
            "classes. Set data.path and data.test_path to folders with a subfolder for each class."
        )
    return labels


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    with (
        disk.checked_read(path, "an image", SyntaxError),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        try:
            with Image.open(path, formats=DECODERS) as image:
                yield image
        except Image.DecompressionBombError as error:
            cause = first_line(error)
            raise UserError(f"{path} unpacks to a size over the limit ({cause}).") from None


def _common_mode(paths: list[Path], folder: Path) -> tuple[str, list[str]]:
    """Returns the pixel mode in which to read all the images, and notes on what that loses.

    Only the files' headers are read. They also show whether the images are alike, and will fit.
    """
    paths_by_size, example_by_mode = collections.defaultdict(list), {}
    transparent = animated = 0
    for path in paths:
        with _open_image(path) as image:
            paths_by_size[image.size].append(path)
            example_by_mode[_pixel_mode(image)] = path
            transparent += image.has_transparency_data
            animated += getattr(image, "is_animated", False)
    mode = "RGB" if "RGB" in example_by_mode else next(iter(example_by_mode))
    pixels = sum(width * height * len(group) for (width, height), group in paths_by_size.items())
    disk.check_size(folder, BYTES_PER_PIXEL[mode] * pixels)
    if len(paths_by_size) > 1:
        sizes = "; ".join(
            f"{len(group)} of {height}×{width}, as {group[0]}"
            for (width, height), group in list(paths_by_size.items())[:3]
        )
        raise UserError(
            f"{folder} has images of {len(paths_by_size)} sizes: {sizes}. Resize them to one."
        )
    notes = []
    if example_by_mode.keys() == {"L", "RGB"}:
        notes.append(f"{folder} has both grey and colour images. All are read as colour.")
    elif len(example_by_mode) > 1:
        names = quote_names([str(path) for path in example_by_mode.values()])
        raise UserError(f"The images {names} differ in their bits per pixel. Save them alike.")
    if transparent:
        notes.append(f"{folder}: the transparency of {transparent} image(s) is left out.")
    if animated:
        notes.append(f"{folder}: {animated} image(s) have several frames. Only the first is read.")
    return mode, notes


def _pixel_mode(image: Image.Image) -> str:
    """Returns "L" for 8-bit grey, "RGB" for colour, "I" for wider integers or "F" for floats."""
    if image.mode[0] in "IF":
        return image.mode[0]
    palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    is_grey = image.mode in ("1", "L", "LA") or (palette is not None and not np.diff(palette).any())
    return "L" if is_grey else "RGB"


def _read_pixels(path: Path, mode: str) -> np.ndarray:
    """Returns one image as `(height, width, channels)`."""
    with _open_image(path) as image:
        return np.atleast_3d(np.asarray(image.convert(mode)))
