"""What a run's networks are compared with, and what the report calls it."""

from typing import NamedTuple


class Reference(NamedTuple):
    """`ensemble` is in the table wherever the comparison is made.

    Attributes:
      title: Of the page.
      name: As in "within 5% of …".
      meaning: For a reader who meets it for the first time.
      distance: The label of `output_rms`.
    """

    ensemble: str
    title: str
    name: str = ""
    meaning: str = ""
    distance: str = ""


TWIN = Reference(
    "twin",
    "Finite networks against the infinite ensemble",
    "its infinite twin",
    "A network's twin is the infinitely wide network that starts from the same outputs and takes "
    "the same steps.",
    "RMS of member − twin",
)
LINEARIZATION = Reference(
    "linearized",
    "Networks against their own linearisations",
    "its linearisation",
    "Each network is compared with its own linearisation: its first-order expansion in its "
    "parameters, trained in the same way. That has the same width, and is no limit.",
    "RMS of member − linearized",
)
EXTRAPOLATION = Reference(
    "extrapolated",
    "Finite networks against the feature-learning limit",
    "the feature-learning limit",
    "The feature-learning limit is what these networks become at infinite width. It has no "
    "formula, so it is extrapolated from the trained widths as a + b/width.",
    "RMS of member − limit",
)
NOTHING = Reference("trained", "Networks of several widths")


def of(ensembles: set[str], rich: bool) -> Reference:
    """That of the table's `gap`. Only under `mup` is a linearisation passed over."""
    order = (EXTRAPOLATION,) if rich else (TWIN, LINEARIZATION, EXTRAPOLATION)
    unpaired = TWIN if "infinite" in ensembles else NOTHING
    return next((one for one in order if one.ensemble in ensembles), unpaired)
