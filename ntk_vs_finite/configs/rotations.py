"""MLP1 to MLP3 on four rotated images (Lan and Barner). Variants: paper, wide, langevin."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import _lan_barner, check_variant


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns Lan and Barner's three small networks, or a variant.

    `paper` trains the paper's 100 networks of each size. `wide` uses the NTK parameterisation and
    the squared loss, so that there is an infinite-width limit to compare with. `langevin` adds
    noise to training, which two generalisation bounds need.
    """
    check_variant(variant, "paper", "wide", "langevin")
    if variant == "wide":
        config = _lan_barner.wide()
    else:
        config = _lan_barner.training(epochs=1000, members=100 if variant == "paper" else 32)
        config.finite.widths = ((11, 6), (7, 6), (3, 6))
    if variant == "langevin":
        config.finite.optimizer = "langevin"
    config.data.name = "rotations"
    return config
