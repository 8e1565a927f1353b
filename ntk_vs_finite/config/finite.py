"""The config keys under `finite`.

A member is one network of an ensemble, and τ is the training time, the sum of the learning rates.
"""

import dataclasses

from ntk_vs_finite.config import values
from ntk_vs_finite.config.values import choice, integer, key, many, optional, real


@dataclasses.dataclass(frozen=True)
class FiniteSettings:
    """Which ensembles of finite networks are trained, how, and what is measured of them."""

    widths: tuple[values.Width, ...] = key(
        (32, 64, 128, 256),
        many(values.width, order=values.first_width),
        "The widths to train, with one ensemble for each. `()` trains nothing and solves only the "
        "limit. An entry may give a width for each layer, as in `((11,6),(7,6))`.",
    )
    members: int = key(
        16,
        integer(3),
        "The number of networks in each ensemble. It must be at least 3, for standard errors.",
    )
    objective: str = key(
        "squared", values.text, "The loss to train on: `squared` or `cross_entropy`."
    )
    optimizer: str | values.Code = key(
        "sgd",
        values.name_or_function,
        "`sgd`, `momentum`, `flow`, `adam`, `adamw` or `langevin`. It may also be the name of an "
        "Optax function, such as `optax.lion`, or your own function that takes `learning_rate` "
        "and returns an Optax optimiser.",
    )
    batch_size: int | None = key(
        None,
        optional(integer(1)),
        "The number of training points in each update. Unset, all of them.",
    )
    ridge: float = key(
        0.0,
        real(at_least=0),
        "The strength `r` of the penalty `½ r ‖θ − θ₀‖²`, which pulls the parameters towards "
        "their initial values.",
    )
    weight_decay: float = key(
        0.0,
        real(at_least=0),
        "The strength `d` of the penalty `½ d ‖θ‖²`, which pulls the parameters towards zero. "
        "Under `adam` and `adamw` the decay is decoupled from the gradients.",
    )
    momentum: float = key(
        0.9, real(at_least=0, below=1), "The coefficient β of the `momentum` optimiser."
    )
    headroom: float = key(
        8.0,
        real(above=1),
        "Sets the learning rate where that is unset: steps stay stable until the loss's curvature "
        "has grown by this factor. More headroom means shorter steps.",
    )
    learning_rate: float | None = key(
        None,
        optional(real(above=0)),
        "Unset, it follows from `finite.headroom` for a linear optimiser such as `sgd`, and is "
        "0.001 for any other, such as `adam`.",
    )
    allow_unstable: bool = key(
        False,
        values.boolean,
        "Whether to train even at an unstable learning rate. A width then stops only if its "
        "numbers overflow.",
    )
    max_tau: float = key(
        1.0,
        real(at_least=0, infinite=True),
        "How long to train. The networks are measured at each finite time in `taus` up to this "
        "one.",
    )
    steps: tuple[int, ...] = key(
        (1, 3, 10, 30, 100, 300, 1000),
        many(integer(0), at_least=1),
        "The numbers of updates after which to measure, in a run that does not use `taus`. A run "
        "uses `taus` only under the squared loss with `sgd`, `momentum` or `flow`, and not under "
        "`lecun`, `pytorch` or `standard`.",
    )
    count_steps: bool | None = key(
        None,
        optional(values.boolean),
        "Measure after `finite.steps`, even in a run that has a time τ. Unset, only a sweep over "
        "`finite.learning_rate` does so.",
    )
    linearized: bool = key(
        False,
        values.boolean,
        "Whether to also train each network's linearisation in its parameters, and to measure its "
        "NTK. This splits the gap into its two causes.",
    )
    measure: tuple[str, ...] = key(
        ("fisher_trace", "gibbs"),
        many(choice("fisher_trace", "gibbs", "ntk", "sharpness")),
        "Which of the costly measurements to take: `fisher_trace`, `gibbs` (the information in "
        "each hidden layer), `ntk` and `sharpness`.",
    )
    keep: str = key(
        "last",
        choice("last", "all"),
        "Whose parameters stay on disk: those of the `last` measurement, or of `all` of them.",
    )
    memory_gb: float | None = key(
        None,
        optional(real(above=0)),
        "The gigabytes of each device's memory that training may use. Unset, most of what is free.",
    )
