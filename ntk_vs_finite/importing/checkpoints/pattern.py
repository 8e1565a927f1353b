"""Finds a user's checkpoints from a pattern such as `ckpt/w{width}/seed{member}/{step}`.

A member is one of the networks that have the same width. Every character of the pattern outside the
three fields stands for itself, so a path may contain brackets and asterisks.
"""

import dataclasses
import hashlib
import itertools
import os
import pathlib
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from etils import epath
from etils.epath import backend

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket
from ntk_vs_finite.store.paths import FolderPath

_FIELD = re.compile(r"\{(width|member|step)(?::0?\d*d?)?\}")  # `{step:06d}` means `{step}`.
# Orbax writes a checkpoint under this suffix, and renames it when it is complete.
_UNFINISHED = r"(?P<unfinished>\.orbax-checkpoint-tmp.*)?"
_EXAMPLE = "ckpt/w{width}/seed{member}/{step}"


class Checkpoint(NamedTuple):
    """A file or a folder that the pattern matches.

    Attributes:
      width: The width in its name.
      member: The member in its name, or 0 if the pattern has none.
      number: The step in its name.
      path: Where it lies.
    """

    width: int
    member: int
    number: int
    path: epath.Path

    def signature(self) -> str:
        """Returns a hash of its files' sizes and times, which changes when it is written again."""
        stamps = _stamps_in_bucket if bucket.holds(self.path) else _stamps_on_disk
        return hashlib.sha256(repr(sorted(stamps(os.fspath(self.path)))).encode()).hexdigest()


@dataclasses.dataclass
class Listing:
    """What a pattern finds.

    Attributes:
      checkpoints: The matches, sorted by width, member and step.
      unfinished: The folders that Orbax is still writing.
      others: What lies beside the matches, and does not fit the pattern.
    """

    checkpoints: list[Checkpoint] = dataclasses.field(default_factory=list)
    unfinished: list[epath.Path] = dataclasses.field(default_factory=list)
    others: list[epath.Path] = dataclasses.field(default_factory=list)

    def by_network(self) -> Iterator[list[Checkpoint]]:
        """Yields the checkpoints of each network in turn, in the order of their steps."""
        for _, checkpoints in itertools.groupby(self.checkpoints, lambda each: each[:2]):
            yield list(checkpoints)

    def describe(self) -> str:
        """Returns one or two sentences on what was found and what was passed over."""
        widths = ", ".join(map(str, sorted({each.width for each in self.checkpoints})))
        numbers = [each.number for each in self.checkpoints]
        text = (
            f"Found {len(numbers):,} checkpoint(s) of {len(list(self.by_network())):,} network(s), "
            f"at width {widths}, from step {min(numbers):,} to step {max(numbers):,}."
        )
        if self.others:
            text += (
                f" Skipped what does not fit the pattern: {', '.join(map(str, self.others[:3]))}"
                f"{f' and {len(self.others) - 3:,} more' if self.others[3:] else ''}."
            )
        return text


@dataclasses.dataclass(frozen=True)
class Pattern:
    """The path of all checkpoints, with `{width}`, `{step}` and optionally `{member}` in it.

    Attributes:
      text: The pattern as the user gave it.
      root: The last folder before the first field.
      parts: The names of the folders below that, and last that of the checkpoint.
    """

    text: str
    root: epath.Path
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, pattern: str | os.PathLike) -> Self:
        """Checks a user's pattern, which is a local path or starts with `gs://`.

        Raises:
          UserError: If a field is missing, unknown or cannot be told from the next.
        """
        text = os.fspath(pattern)
        for name in ("width", "step"):
            if name not in _FIELD.findall(text):
                raise UserError(
                    f"The pattern {text} has no {{{name}}}. It must say where the width and the "
                    f"step stand in a checkpoint's path, as {_EXAMPLE} does."
                )
        if re.search(rf"{_FIELD.pattern}\d*{_FIELD.pattern}", text):
            raise UserError(
                f"The pattern {text} has two numbers with nothing between them, so they cannot be "
                "told apart. Rename the checkpoints."
            )
        first_field = next(_FIELD.finditer(text)).start()
        cut = text.rfind("/", 0, first_field) + 1
        root, parts = text[:cut], tuple(filter(None, text[cut:].split("/")))
        if bucket.holds(root):
            bucket.connect(root)
        else:
            root = os.path.abspath(os.path.expanduser(root))
        return cls(text, FolderPath(root), parts)

    def __str__(self) -> str:
        return os.fspath(self.root.joinpath(*self.parts))

    def find(self) -> Listing:
        """Lists the checkpoints. It reads only the names of files and folders.

        Raises:
          UserError: If nothing matches, or if two paths stand for the same checkpoint.
        """
        listing = Listing()
        with bucket.explaining_errors(self.root):
            _descend(self.root, self.parts, {}, listing)
        if not listing.checkpoints:
            raise UserError(f"No checkpoint fits {self}. {self._hint(listing)}")
        listing.checkpoints.sort()
        for first, second in itertools.pairwise(listing.checkpoints):
            if first[:3] == second[:3]:
                raise UserError(
                    f"{first.path} and {second.path} have the same width, member and step. Move "
                    "one of them away."
                )
        return listing

    def _hint(self, listing: Listing) -> str:
        if unknown := re.search(r"\{[^{}]*\}", _FIELD.sub("", "/".join(self.parts))):
            return f"{unknown[0]} is no field: only {{width}}, {{member}} and {{step}} are."
        if listing.unfinished:
            return f"{listing.unfinished[0]} is still being written."
        if listing.others:
            deepest = max(listing.others, key=lambda path: len(path.parts))
            return f"The nearest path is {deepest}. Each field stands for a whole number."
        return f"There is nothing of that kind in {self.root}."


def _descend(
    folder: epath.Path, parts: tuple[str, ...], numbers: dict[str, int], listing: Listing
) -> None:
    """Adds to `listing` all that lies below `folder`, given the numbers in the path so far."""
    pieces = _FIELD.split(parts[0])
    fields, name = pieces[1::2], "([0-9]+)".join(map(re.escape, pieces[::2]))
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        match = re.fullmatch(name + _UNFINISHED, path.name)
        found = dict(numbers)
        # A field that stands in the pattern twice must have the same value both times.
        agrees = match and all(
            found.setdefault(field, int(digits)) == int(digits)
            for field, digits in zip(fields, match.groups(), strict=False)
        )
        if not (match and agrees) or found.get("width") == 0:
            listing.others.append(path)
        elif match["unfinished"]:
            listing.unfinished.append(path)
        elif parts[1:]:
            _descend(path, parts[1:], found, listing)
        else:
            member = found.get("member", 0)
            listing.checkpoints.append(Checkpoint(found["width"], member, found["step"], path))


def _stamps_on_disk(name: str) -> Iterator[tuple[str, int, object]]:
    root = pathlib.Path(name)
    for path in root.rglob("*") if root.is_dir() else [root]:
        if not path.is_dir():
            status = path.stat()
            yield os.fspath(path.relative_to(root)), status.st_size, status.st_mtime_ns


def _stamps_in_bucket(url: str) -> Iterator[tuple[str, int, object]]:
    for name, about in backend.fsspec_backend.fs(url).find(url, detail=True).items():
        yield name, about["size"], about["generation"]
