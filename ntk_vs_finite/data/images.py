"""A folder of images with a subfolder for each class, under `train/` and `test/` or not."""

import collections
import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.arrays import Arrays
from ntk_vs_finite.data.examples import Origin, listing
from ntk_vs_finite.data.named import Found
from ntk_vs_finite.errors import UserError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow's for EPS runs a program.
TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation")  # The first that there is.
BYTES = {"L": 1, "RGB": 3, "I": 4, "F": 4}  # Of a pixel, in each mode that images are read in.


def files_in(folder: Path) -> Iterator[Path]:
    """The images in the subfolders."""
    return (path for part in _subfolders(folder) for path in _files(part) if _is_image(path))


def read(folder: Path) -> Found:
    parts = {part.name.lower(): part for part in _subfolders(folder)}
    roots = [parts[name] for name in TRAIN if name in parts][:1]
    if roots and not _subfolders(roots[0]) and not parts.keys() & set(TEST):
        roots = []  # A class of that name, among other vehicles.
    notes = []
    if roots:
        roots += [parts[name] for name in TEST if name in parts][:1]
        if roots[1:] and roots[1].name.lower().startswith("val"):
            notes.append(f"The test set is {roots[1]}.")
    splits = [_labelled(root) for root in roots or [folder]]
    paths = [path for split in splits for path in split]
    if skipped := sorted(set(_files(folder)) - set(paths)):
        names = listing([str(path.relative_to(folder)) for path in skipped], 3)
        notes.append(f"{folder}: left out {names}: not images of a class in either split.")
    if deep := [path for split in splits for path in split if path.parent.name != split[path]]:
        notes.append(
            f"{len(deep)} image(s) lie in deeper folders, as {deep[0]} does. Only the folder at "
            "the top gives the class."
        )
    mode = _common_mode(paths, folder, notes)
    found = []
    for root, split in zip(roots or [folder], splits, strict=True):
        x = np.stack([_pixels(path, mode) for path in split])
        origin = Origin(str(root), [path.relative_to(root) for path in split], "image")
        found.append(Arrays(x, np.array(list(split.values())), origin, nominal=True))
    return Found(found, tuple(notes))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in disk.entries(folder) if path.is_dir()]


def _files(folder: Path) -> Iterator[Path]:
    for path in disk.entries(folder):
        yield from _files(path) if path.is_dir() else [path]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _labelled(root: Path) -> dict[Path, str]:
    """The class of each image."""
    found = {path: path.relative_to(root).parts[0] for path in files_in(root)}
    if not found:
        raise UserError(f"{root} has no subfolder of images. Give each class one, named for it.")
    classes = sorted(set(found.values()))
    if all(re.search(rf"(?i)(?<![a-z]){split}", " ".join(classes)) for split in ("train", "test")):
        raise UserError(
            f"The folders in {root}, {listing(classes)}, look like splits and not classes. Set "
            "data.path and data.test_path to folders with a subfolder for each class."
        )
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with (
        disk.reading(path, "an image", SyntaxError),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        try:
            with Image.open(path, formats=DECODERS) as image:
                yield image
        except Image.DecompressionBombError as error:
            cause = disk.first_line(error)
            raise UserError(f"{path} unpacks to a size over the limit ({cause}).") from None


def _common_mode(paths: list[Path], folder: Path, notes: list[str]) -> str:
    """From the headers alone: checks that the images are alike and fit, and picks one mode."""
    sizes, modes, transparent, stacks = collections.defaultdict(list), {}, 0, 0
    for path in paths:
        with _opened(path) as image:
            sizes[image.size].append(path)
            modes[_mode(image)] = path
            transparent += image.has_transparency_data
            stacks += getattr(image, "is_animated", False)
    mode = "RGB" if "RGB" in modes else next(iter(modes))
    disk.check_size(folder, BYTES[mode] * sum(w * h * len(of) for (w, h), of in sizes.items()))
    if len(sizes) > 1:
        shown = [f"{len(of)} of {h}×{w}, as {of[0]}" for (w, h), of in list(sizes.items())[:3]]
        raise UserError(
            f"{folder} has images of {len(sizes)} sizes: {'; '.join(shown)}. Resize them to one."
        )
    if len(modes) > 1 and modes.keys() != {"L", "RGB"}:
        names = listing([str(path) for path in modes.values()])
        raise UserError(f"The images {names} differ in their bits per pixel. Save them alike.")
    if len(modes) > 1:
        notes.append(f"{folder} has both grey and colour images. All are read as colour.")
    if transparent:
        notes.append(f"{folder}: the transparency of {transparent} image(s) is left out.")
    if stacks:
        notes.append(f"{folder}: {stacks} image(s) have several frames. Only the first is read.")
    return mode


def _mode(image: Image.Image) -> str:
    if image.mode[0] in "IF":
        return image.mode[0]
    colours = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    is_grey = image.mode in ("1", "L", "LA") or (colours is not None and not np.diff(colours).any())
    return "L" if is_grey else "RGB"


def _pixels(path: Path, mode: str) -> np.ndarray:
    """`(height, width, channels)`."""
    with _opened(path) as image:
        return np.atleast_3d(np.asarray(image.convert(mode)))
