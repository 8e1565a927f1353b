"""Every config key, once: its default, how it is read, and what it means.

Users edit an `ml_collections.ConfigDict`. `parse` checks it and returns frozen `Settings`, which
is all that the rest of the package sees. `docs/config.md` is written from the fields below.
"""

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import layers as layers_lib
from ntk_vs_finite.values import choice, integer, many, optional, real

# The optimisers that follow gradient flow, and whose curvature is watched.
DESCENTS = ("sgd", "momentum", "flow")


def key(default: Any, read: Callable[[Any], Any], doc: str) -> Any:
    return dataclasses.field(default=default, metadata={"read": read, "doc": doc})


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str = key(
        "gaussian", values.text, "`gaussian`, `rotations`, `file`, or a tensorflow-datasets name."
    )
    path: str | None = key(
        None,
        optional(values.path),
        "For `file`: a table, an `.npz` or a folder of IDX files. For a tensorflow-datasets name: "
        "its data folder, or that data set's IDX folder.",
    )
    test_path: str | None = key(
        None, optional(values.path), "The test set. Unset, a seeded fifth of the rows becomes one."
    )
    target: tuple[str, ...] = key(
        (), values.names, "The target columns of a table. Unset, the last one."
    )
    drop: tuple[str, ...] = key((), values.names, "Columns to leave out, such as an id.")
    read_options: tuple[tuple[str, Any], ...] = key(
        (), values.options, "Passed to pandas' reader, as in `{'sep': ';', 'skiprows': 2}`."
    )
    task: str | None = key(
        None,
        optional(choice("regression", "classification", "parity")),
        "`regression`, `classification` or `parity` (even against odd labels). Unset, text labels "
        "and labelled images are classified, and other numbers are regressed.",
    )
    train_size: int | None = key(
        None, optional(integer(2)), "A seeded subset of the training set. Unset, all of it."
    )
    test_size: int | None = key(None, optional(integer(2)), "The same for the test set.")
    standardize: bool | None = key(
        None,
        optional(values.boolean),
        "Centre and scale by the training set. Unset, on for all but generated data.",
    )
    random_labels: bool = key(False, values.boolean, "Shuffle the targets within each split.")
    seed: int = key(0, values.seed, "Fixes generated data, the split and the subsets.")


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    kind: str = key("mlp", choice(*layers_lib.KINDS), "`mlp`, `cnn` or `resnet`.")
    depth: int = key(2, integer(0), "Hidden layers. Depth 0 is a linear model.")
    activation: str = key(
        "relu", layers_lib.activation_name, "`relu`, `erf`, `gelu`, `tanh`, `leaky_relu` or `sin`."
    )
    weight_variances: tuple[float, ...] = key(
        (1.5,), many(real(above=0), at_least=1), "The σw² to sweep."
    )
    bias_variance: float = key(0.01, real(at_least=0), "σb².")
    parameterization: str = key("ntk", choice("ntk", "standard"), "`ntk` or `standard`.")
    layers: tuple[layers_lib.Layer, ...] | None = key(
        None,
        optional(layers_lib.read),
        "Your own hidden layers, in place of `kind`, `depth` and `activation`.",
    )
    module: Callable[..., Any] | str | None = key(
        None,
        optional(values.factory),
        "Your own Flax module, called as `module(width=…)`, in place of all other `model` keys.",
    )

    @property
    def hidden(self) -> tuple[layers_lib.Layer, ...]:
        """Everything before the read-out."""
        if self.layers is not None:
            return self.layers
        return layers_lib.KINDS[self.kind](self.depth, layers_lib.Activation(self.activation))

    @property
    def convolves(self) -> bool:
        return self.module is None and any(isinstance(x, layers_lib.Conv) for x in self.hidden)


@dataclasses.dataclass(frozen=True)
class FiniteSettings:
    widths: tuple[values.Width, ...] = key(
        (32, 64, 128, 256),
        many(values.width, order=values.first_width),
        "One ensemble each; `()` means closed form only. An entry may give each layer's width: "
        "`((11,6),(7,6))`.",
    )
    members: int = key(16, integer(3), "Networks in an ensemble. Standard errors need 3.")
    objective: str = key(
        "squared", choice("squared", "cross_entropy"), "`squared` or `cross_entropy`."
    )
    optimizer: str = key(
        "sgd",
        choice(*DESCENTS, "adam", "langevin"),
        "`sgd`, `momentum`, `flow`, `adam` or `langevin`. All are full-batch.",
    )
    momentum: float = key(0.9, real(at_least=0, below=1), "β of the `momentum` optimiser.")
    headroom: float = key(
        8.0, real(above=1), "Steps are stable up to this multiple of the initial curvature."
    )
    learning_rate: float | None = key(
        None, optional(real(above=0)), "Unset, the headroom sets it; for `adam` it is then 0.001."
    )
    max_tau: float = key(
        1.0,
        real(at_least=0, infinite=True),
        "Finite networks are measured at each finite one of `taus` up to this time.",
    )
    steps: tuple[int, ...] = key(
        (1, 3, 10, 30, 100, 300, 1000),
        many(integer(0), at_least=1),
        "When to measure a run that has no closed form.",
    )
    linearized: bool = key(
        False, values.boolean, "Also train each member's linearisation, and measure its NTK."
    )
    measure: tuple[str, ...] = key(
        ("fisher_trace", "gibbs"),
        many(choice("fisher_trace", "gibbs", "ntk")),
        "Costly measurements to take from the parameters: `fisher_trace`, `gibbs`, `ntk`.",
    )
    keep: str = key(
        "last", choice("last", "all"), "Which measured parameters stay on disk: `last` or `all`."
    )
    memory_gb: float | None = key(
        None,
        optional(real(above=0)),
        "Memory to train in, per device. Unset, most of what is free.",
    )


@dataclasses.dataclass(frozen=True)
class ReportSettings:
    tolerance: float = key(
        0.05, real(above=0, below=1), "The gap that counts as wide enough, as a share of the limit."
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = key(0, values.seed, "Fixes initialisations and draws.")
    taus: tuple[float, ...] = key(
        (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, math.inf),
        many(real(at_least=0, infinite=True), at_least=1),
        "Times to report; `inf` or `1e999` is infinity.",
    )
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    finite: FiniteSettings = FiniteSettings()
    report: ReportSettings = ReportSettings()

    @property
    def timed(self) -> bool:
        """Whether training follows gradient flow on the squared loss, and so has a time τ."""
        return (
            (self.model.parameterization == "ntk" or self.model.module is not None)
            and self.finite.objective == "squared"
            and self.finite.optimizer in DESCENTS
        )

    @property
    def closed_form(self) -> bool:
        return self.timed and self.model.module is None

    @property
    def linearized(self) -> bool:
        """A module with no kernel has only its linearisation to be compared with."""
        return self.finite.linearized or (self.timed and not self.closed_form)

    @property
    def weight_variances(self) -> tuple[float, ...]:
        """The sweep. A user's own module sets its own scale, so it has one entry, NaN."""
        return self.model.weight_variances if self.model.module is None else (math.nan,)

    @property
    def trained_taus(self) -> tuple[float, ...]:
        last = self.finite.max_tau * (1 + 1e-12)  # A time from `logspace` may be an ulp over.
        return tuple(tau for tau in self.taus if tau <= last and tau < math.inf)


def walk(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    """Each key's dotted name, value and field."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.metadata:
            yield prefix + field.name, value, field
        else:
            yield from walk(value, f"{prefix}{field.name}.")


KEYS = {name: field for name, _, field in walk(Settings())}


def unknown_key(name: str) -> UserError:
    close = difflib.get_close_matches(name, KEYS, n=1)
    cure = f"Did you mean {close[0]}?" if close else "--helpfull lists the keys."
    return UserError(f"There is no config key {name}. {cure}")


def parse(config: Any, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Checks a nested config, with `overrides` by dotted key. Other keys take their defaults."""
    settings = _read(Settings(), config, "")
    for name, value in (overrides or {}).items():
        path = name.split(".")
        if len(path) == 3:  # One entry of data.read_options.
            value = {**dict(settings.data.read_options), path.pop(): value}
        for part in reversed(path):
            value = {part: value}
        settings = _read(settings, value, "")
    _check_together(settings)
    return settings


def _read(defaults: Any, given: Any, prefix: str) -> Any:
    if not hasattr(given, "items"):
        raise UserError(f"{prefix[:-1] or 'A config'} must hold keys, but it is {given!r}.")
    changes = {}
    for name, value in given.items():
        dotted = prefix + name
        if dotted in KEYS:
            try:
                changes[name] = KEYS[dotted].metadata["read"](value)
            except ValueError as error:
                raise UserError(f"{dotted}: {error}") from None
        elif dataclasses.is_dataclass(getattr(defaults, name, None)):
            changes[name] = _read(getattr(defaults, name), value, dotted + ".")
        else:
            raise unknown_key(dotted)
    return dataclasses.replace(defaults, **changes)


def _check_together(settings: Settings) -> None:
    finite, model = settings.finite, settings.model
    if model.module is not None and model.layers is not None:
        raise UserError("model.module and model.layers both describe the network. Set only one.")
    if model.module is None:
        for width in finite.widths:
            layers_lib.spread(width, model.hidden)
    if not settings.closed_form and not finite.widths:
        raise UserError(
            "finite.widths is empty, and there is no closed form for the standard "
            "parameterisation, cross-entropy, adam, langevin or model.module. Give a width."
        )
    if finite.optimizer == "flow" and not settings.timed:
        raise UserError(
            "finite.optimizer=flow needs the ntk parameterisation and the squared objective."
        )
    if finite.widths and settings.timed and not settings.trained_taus:
        raise UserError(
            f"No finite one of taus is at most finite.max_tau={finite.max_tau:g}, so the networks "
            "would never be measured. Raise finite.max_tau, or set finite.widths=()."
        )


def to_dict(settings: Any) -> dict[str, Any]:
    """The inverse of `parse`."""
    nested = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        nested[field.name] = value if field.metadata else to_dict(value)
    if "read_options" in nested:
        nested["read_options"] = dict(settings.read_options)
    return nested
