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
        "One ensemble each; `()` means closed form only. An entry may give each layer's width: "
        "`((11,6),(7,6))`.",
    )
    members: int = key(16, integer(3), "Networks in an ensemble. Standard errors need 3.")
    objective: str = key("squared", values.text, "`squared` or `cross_entropy`.")
    optimizer: str | values.Code = key(
        "sgd",
        values.name_or_function,
        "`sgd`, `momentum`, `flow`, `adam`, `adamw` or `langevin`. Or a function, called with "
        "`learning_rate=…`, that returns an Optax optimiser; `optax.lion` also works as a flag.",
    )
    batch_size: int | None = key(
        None, optional(integer(1)), "Points in each update. Unset, all of them."
    )
    ridge: float = key(0.0, real(at_least=0), "`r` in the penalty `½ r ‖θ − θ₀‖²`.")
    weight_decay: float = key(
        0.0,
        real(at_least=0),
        "`d` in the penalty `½ d ‖θ‖²`. Under `adam` and `adamw` it is decoupled.",
    )
    momentum: float = key(0.9, real(at_least=0, below=1), "β of the `momentum` optimiser.")
    headroom: float = key(
        8.0, real(above=1), "Steps are stable up to this multiple of the initial curvature."
    )
    learning_rate: float | None = key(
        None,
        optional(real(above=0)),
        "Unset, the headroom sets it; for an optimiser that is not linear it is 0.001.",
    )
    allow_unstable: bool = key(
        False, values.boolean, "Train at any rate, and stop a width only when it overflows."
    )
    max_tau: float = key(
        1.0,
        real(at_least=0, infinite=True),
        "Finite networks are measured at each finite one of `taus` up to this time.",
    )
    steps: tuple[int, ...] = key(
        (1, 3, 10, 30, 100, 300, 1000),
        many(integer(0), at_least=1),
        "When to measure a run that has no time τ. A module under `sgd` and `squared` has one.",
    )
    linearized: bool = key(
        False, values.boolean, "Also train each member's linearisation, and measure its NTK."
    )
    measure: tuple[str, ...] = key(
        ("fisher_trace", "gibbs"),
        many(choice("fisher_trace", "gibbs", "ntk", "sharpness")),
        "Costly measurements to take from the parameters: `fisher_trace`, `gibbs`, `ntk`, "
        "`sharpness`.",
    )
    keep: str = key(
        "last", choice("last", "all"), "Which measured parameters stay on disk: `last` or `all`."
    )
    memory_gb: float | None = key(
        None,
        optional(real(above=0)),
        "Memory to train in, per device. Unset, most of what is free.",
    )
