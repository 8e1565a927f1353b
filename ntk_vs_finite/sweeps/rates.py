"""Sets up the runs of a sweep over the learning rate, so that their losses can be compared.

A single run under plain descent is measured at times τ, the sum of its learning rates, and stops as
soon as its steps near instability. Neither suits a search for the best rate. At one τ a smaller
rate has only taken more steps along the same path, and the best rate often lies close to the
unstable ones.
"""

from collections.abc import Container
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.combinations import RATE_KEY
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.training import optimizers
from ntk_vs_finite.training.setup import TrainingSetup


def overrides(settings: config.Settings, swept: Container[str]) -> dict[str, Any]:
    """Returns the keys that make a run take `finite.steps` updates, unless it overflows first.

    There are none if the config sets `finite.count_steps=False`, or trains no networks.

    Args:
      settings: The run's config.
      swept: The swept keys, which keep their values.
    """
    finite = settings.finite
    if finite.count_steps is False or not finite.widths:
        return {}
    kind = optimizers.OPTIMIZERS.get(str(finite.optimizer))
    if kind is None or not issubclass(kind, optimizers.Descent):
        return {}  # Only these optimisers have a time τ, and a check of their stability.
    unchecked = {} if "finite.allow_unstable" in swept else {"finite.allow_unstable": True}
    return {"finite.count_steps": True, **unchecked}


def check(setup: TrainingSetup, swept: Container[str]) -> None:
    """Refuses a run of a sweep over the rate, if one of the `swept` keys would change nothing.

    Raises:
      UserError: Naming that key.
    """
    if setup.recipe.optimizer.ignores_rate():
        raise UserError(
            f"finite.optimizer, {setup.finite.optimizer}, does not use its argument learning_rate, "
            f"so the sweep over {RATE_KEY} would train the same networks each time. Build its "
            "schedule from that argument."
        )
    for key in ("taus", "finite.max_tau"):
        if key in swept and not setup.eval_times.timed:
            raise UserError(
                f"The sweep over {key} would change nothing, because a sweep over {RATE_KEY} "
                "compares the rates after the same number of steps. Sweep finite.steps instead."
            )
