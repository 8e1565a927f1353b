"""Says whether the best learning rate transfers from one width to another.

The best rate at each width is fitted by `coefficient · width^exponent`. The rate transfers if that
exponent is close to 0. A member is one network of an ensemble.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.sweeps import best_rate
from ntk_vs_finite.analysis.sweeps.best_rate import BestRate, Kind
from ntk_vs_finite.analysis.sweeps.combinations import RATE_KEY, in_words
from ntk_vs_finite.width_fits import bounded

COLUMNS = ["width", "best_rate", "best_low", "best_high"]
COLUMNS += ["exponent", "exponent_low", "exponent_high", "verdict"]

# The exponents that theory predicts are multiples of ½, so those within ±¼ are nearest to 0.
TRANSFERS_WITHIN = 0.25
# A rate has diverged if it overflowed, or if the mean loss ended at this multiple of its start.
DIVERGED_RATIO = 2

_REMARKS = {
    Kind.TOO_LOW: "the best rate is at the upper edge of the grid: add higher rates",
    Kind.TOO_HIGH: "the best rate is at the lower edge of the grid: add lower rates",
    Kind.ALL_DIVERGED: "every rate diverged: add lower rates",
    Kind.FLAT: "the best rate is at an edge of the grid, and the other edge is not clearly worse: "
    "try a wider range of rates",
    Kind.BESIDE_DIVERGED: "a rate next to the best one diverged, so the best is known only to "
    "within a step of the grid: add rates around it",
}


@dataclasses.dataclass(frozen=True)
class RateTransfer:
    """The conclusion from runs that differ only in their learning rate and their seeds.

    Attributes:
      cells: The values of the other swept keys, as a table has them.
      losses: A row for each network at each rate, with the columns `rate`, `width`, `data_seed`,
        `seed`, `member`, `initial_loss` and `loss`. The loss is infinite after an overflow.
      steps: The number of updates that every network was to take.
      unit: The unit of the losses.
      obstacle: Why the rates cannot be compared, as a sentence. `losses` is then empty.
    """

    cells: dict[str, Any]
    losses: pd.DataFrame
    steps: int
    unit: str
    obstacle: str = ""

    @functools.cached_property
    def best(self) -> dict[int, BestRate]:
        """The best rate at each width, narrowest first."""
        return {width: best_rate.fit(*grid) for width, grid in self._grids.items()}

    @functools.cached_property
    def law(self) -> bounded.BoundedLaw:
        """The best rate as a power of the width. A rate at an edge of the grid is a bound."""
        return bounded.fit(self._points)

    @functools.cached_property
    def _points(self) -> list[bounded.Point]:
        """Each width's best rate, with the errors that matter when widths are compared."""
        measured = [best for best in self.best.values() if best.kind == Kind.INSIDE]
        by_seed = [best.data_errors for best in measured]
        shared = None
        if len(measured) > 1 and len({len(errors) for errors in by_seed}) == 1:
            shared = np.mean(by_seed, axis=0)
        points = []
        for width, best in self.best.items():
            if shared is not None and best.kind == Kind.INSIDE:
                # Data that shift the best rate of all widths alike leave the exponent unchanged.
                own = (best.data_errors - shared) * math.sqrt(len(measured) / (len(measured) - 1))
                best = best._replace(data_errors=own)
            margins = best.margins(between_widths=True)
            points.append(bounded.Point(width, self._anchor(width), *margins))
        return points

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """The mean last `loss` at each `width` and `rate`, infinite if that has `diverged`."""
        rows = []
        for width, (rates, losses) in self._grids.items():
            for rate, sample in zip(rates, losses, strict=True):
                diverged = bool(np.isinf(sample).any())
                error = math.nan if diverged else _stderr(sample)
                rows.append((width, rate, sample.mean(), error, diverged))
        return pd.DataFrame(rows, columns=["width", "rate", "loss", "stderr", "diverged"])

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The rows of `transfer.csv`, without the columns of the other swept keys."""
        rows = []
        for width, best in self.best.items():
            below, above = best.margins()
            anchor = self._anchor(width)
            interval = anchor * math.exp(-below), anchor * math.exp(above)
            remark = f" At this width {_REMARKS[best.kind]}." if best.kind in _REMARKS else ""
            rows.append((width, best.rate, *interval, *self._exponent, self.verdict + remark))
        no_rows = [(None, *[math.nan] * 6, self.verdict)]
        return pd.DataFrame(rows or no_rows, columns=COLUMNS).astype({"width": "Int64"})

    @property
    def transfers(self) -> bool:
        """Whether every width has a best rate inside the grid, and the exponent is near 0.

        The middle widths could fix the exponent and say nothing of the rest. So the narrowest and
        the widest must also rule out ±½ by themselves.
        """
        bracketed = all(b.kind in (Kind.INSIDE, Kind.BESIDE_DIVERGED) for b in self.best.values())
        ends = bounded.fit(self._points[:1] + self._points[-1:])
        return bracketed and _reach(self.law) <= TRANSFERS_WITHIN and _reach(ends) < 0.5

    @functools.cached_property
    def verdict(self) -> str:
        """One sentence that says whether the rate transfers, and if not, how to scale it."""
        if self.obstacle:
            return self.obstacle
        if not self.best:
            return "This sweep has no best learning rate yet: no width has reached its last step."
        widths, exponent = list(self.best), self.law.exponent
        span = f"from width {widths[0]:,} to {widths[-1]:,}"
        if self.transfers:
            typical = math.exp(np.mean([math.log(best.rate) for best in self.best.values()]))
            return (
                f"The best learning rate transfers {span}: it stays near {typical:.2g}, and its "
                f"exponent in width is {exponent.spelled_out}."
            )
        excludes_zero = exponent.low > 0 or exponent.high < 0
        if excludes_zero and abs(exponent.value) > TRANSFERS_WITHIN:
            return (
                f"The best learning rate does not transfer {span}: scale it as width^"
                f"{exponent.spelled_out}, which multiplies it by {2**exponent.value:.2g} each time "
                "the width doubles."
            )
        if exponent.high < -TRANSFERS_WITHIN or exponent.low > TRANSFERS_WITHIN:
            return (
                f"The best learning rate does not transfer {span}: its exponent in width is "
                f"{in_words(exponent)}. To learn the exponent itself, try a wider range of rates."
            )
        return f"This sweep cannot tell whether the best learning rate transfers: {self._doubt}."

    @property
    def remarks(self) -> list[str]:
        """A sentence for each way in which the grid fell short, with the widths that it did at."""
        if self.losses.rate.nunique() == 1:  # One rate is no grid.
            return []
        sentences = []
        for kind, remark in _REMARKS.items():
            if widths := [f"{width:,}" for width, best in self.best.items() if best.kind == kind]:
                sentences.append(f"At width{'s' * (len(widths) > 1)} {', '.join(widths)} {remark}.")
        return sentences

    @property
    def _doubt(self) -> str:
        """Why there is no conclusion, as a clause."""
        kinds = {best.kind for best in self.best.values()}
        if len(self.best) == 1:
            return "it has only one width, so add to finite.widths"
        if kinds == {Kind.ALL_DIVERGED}:
            return "every rate diverged"
        if self.losses.rate.nunique() < 3:
            return f"a minimum needs three rates, so add values of {RATE_KEY}"
        if kinds - {Kind.INSIDE, Kind.BESIDE_DIVERGED}:
            where = "some widths" if kinds & {Kind.INSIDE, Kind.BESIDE_DIVERGED} else "every width"
            return f"at {where} it may lie beyond the edge of the grid of rates"
        if _reach(self.law) <= TRANSFERS_WITHIN:
            return (
                "the narrowest and the widest networks leave it in doubt, so raise finite.members"
            )
        return (
            f"its exponent in width is {in_words(self.law.exponent)}, and transfer needs that "
            f"whole interval within ±{TRANSFERS_WITHIN}, so try a wider range of finite.widths, "
            f"closer values of {RATE_KEY} or more finite.members"
        )

    @property
    def _exponent(self) -> tuple[float, float, float]:
        """The exponent and its interval, or three NaNs if nothing is known of it."""
        exponent = self.law.exponent
        return exponent if np.isfinite(exponent).any() else (math.nan,) * 3

    def _anchor(self, width: int) -> float:
        """Returns the rate that a width's margins start from: the lowest, if all diverged."""
        best = self.best[width]
        return float(self._grids[width][0][0]) if best.kind == Kind.ALL_DIVERGED else best.rate

    @functools.cached_property
    def _grids(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Each width's rates, and its losses as `(rates, data seeds, members)`."""
        grids = {int(width): _grid(rows) for width, rows in self.losses.groupby("width")}
        return {width: grid for width, grid in grids.items() if grid[1].size}


def _reach(law: bounded.BoundedLaw) -> float:
    """Returns how far from 0 the interval of a law's exponent reaches."""
    return max(-law.exponent.low, law.exponent.high)


def _grid(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Arranges one width's losses. The members of all values of `seed` form one ensemble.

    The rates are compared on the same networks and data. So if runs are missing, the first pair of
    seeds that has the most rates decides the rates, and only seeds that have all of them count.
    """
    by_rate = rows.pivot(index=["data_seed", "seed", "member"], columns="rate", values="loss")
    by_rate = by_rate.loc[:, by_rate.loc[by_rate.count(axis=1).idxmax()].notna()].dropna()
    present = pd.Series(True, by_rate.index).unstack("data_seed")
    data_seeds = present.columns[present.count() == present.count().max()]
    members = present[data_seeds].dropna().index
    if members.empty:
        data_seeds = data_seeds[:1]
        members = present[data_seeds].dropna().index
    losses = np.stack([by_rate.loc[seed].loc[members].to_numpy().T for seed in data_seeds], axis=1)
    diverged = ~(losses.mean((1, 2)) <= DIVERGED_RATIO * rows.initial_loss.mean())
    return by_rate.columns.to_numpy(float), np.where(diverged[:, None, None], np.inf, losses)


def _stderr(losses: np.ndarray) -> float:
    """Returns the standard error of the mean of `(data seeds, members)` losses."""
    means = (losses.mean(axis) for axis in (0, 1))
    return math.sqrt(sum(m.var(ddof=1) / len(m) for m in means if len(m) > 1))
