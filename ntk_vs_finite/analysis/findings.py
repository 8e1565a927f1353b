"""What analysis gathers beside the rows of the table."""

import collections
import dataclasses

import pandas as pd


@dataclasses.dataclass(frozen=True)
class Findings:
    """`notes` are warnings for the reader. `parts` are the pieces of each smaller table."""

    notes: list[str] = dataclasses.field(default_factory=list)
    parts: dict[str, list[pd.DataFrame]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )

    def add(self, table: str, rows: pd.DataFrame, **place: object) -> None:
        """`place` gives the first columns, which are the same in all these rows."""
        self.parts[table].append(rows.assign(**place)[[*place, *rows.columns]])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: pd.concat(parts, ignore_index=True) for name, parts in self.parts.items()}
