"""Remembers where a run's checkpoints came from, so that a later import cannot mix in others."""

import dataclasses
import json
from collections.abc import Callable
from typing import Self

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.importing.checkpoints.pattern import Checkpoint, Listing
from ntk_vs_finite.models import probing
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder


@dataclasses.dataclass(frozen=True)
class Origin:
    """The contents of `recorded/origin.json`.

    Attributes:
      pattern: The pattern of the checkpoints, as the user gave it.
      absolute: The same as an absolute path.
      item: The `item` that the user gave, or None.
      predict: The name of the user's function `predict`, or None if a module runs the checkpoints.
      fingerprint_width: The width at which `fingerprint` was taken.
      fingerprint: Numbers that identify the user's module, or None if the run has no such code.
      doubt: What repeating the first updates has shown. It is a warning for the report, empty if
        they agreed with the checkpoints, and None if they have not been repeated yet.
      replayed: The signature of the checkpoint that those updates led to, with the learning rate
        that they took, by its path.
    """

    pattern: str
    absolute: str
    item: str | None
    predict: str | None
    fingerprint_width: int
    fingerprint: probing.Fingerprint | None = None
    doubt: str | None = None
    replayed: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """Returns the folder's origin, or None if no checkpoints were imported there."""
        if not (path := folder.recorded / "origin.json").exists():
            return None
        with files.reading(path) as file:
            return cls(**json.load(file))

    def write(self, folder: Folder) -> None:
        """Saves the origin in a run's folder."""
        files.write_json(folder.recorded / "origin.json", dataclasses.asdict(self))

    def needs_replay(self, listing: Listing, rate: Callable[[int], float]) -> bool:
        """Whether no updates have been repeated yet, or their checkpoint or `rate` has changed."""
        again = (each for each in listing.checkpoints if str(each.path) in self.replayed)
        changed = any(_stamp(c, rate(c.width)) != self.replayed[str(c.path)] for c in again)
        return self.predict is None and (self.doubt is None or changed)

    def after_replay(self, checkpoint: Checkpoint, rate: float, doubt: str) -> Self:
        """Returns the origin once the updates that lead to a checkpoint have been repeated."""
        replayed = {str(checkpoint.path): _stamp(checkpoint, rate)}
        return dataclasses.replace(self, doubt=doubt, replayed=replayed)

    def check_continued_by(self, new: "Origin", folder: Folder) -> None:
        """Raises UserError unless a new import takes the same checkpoints in the same way."""
        changes = [
            f"{name} was {getattr(self, name)!r} and is now {getattr(new, name)!r}"
            for name in ("item", "predict")
            if getattr(self, name) != getattr(new, name)
        ]
        if self.pattern != new.pattern and self.absolute != new.absolute:
            changes.append(f"the pattern was {self.absolute} and is now {new.absolute}")
        if self.fingerprint and new.fingerprint:
            parts = probing.differences(self.fingerprint, new.fingerprint)
            changes += [f"the module's {parts[0]} have changed"] if parts else []
        if changes:
            raise UserError(
                f"{folder.path} holds checkpoints that were imported in another way: "
                f"{'; '.join(changes)}. Import these into a new folder."
            )


def _stamp(checkpoint: Checkpoint, rate: float) -> str:
    return f"{checkpoint.signature()} {rate!r}"
