"""Jointly Gaussian data (Shwartz-Ziv and Alemi, figures 1, 2 and 4). Variants: paper."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import check_variant, decades, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns a small run of erf networks on 64 training points.

    The variant `paper` has the paper's sizes, and solves only the infinite-width limit.
    """
    check_variant(variant, "paper")
    config = default_config()
    config.taus = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, float("inf"))
    config.data.train_size = 64
    config.data.test_size = 128
    config.model.activation = "erf"
    config.model.weight_variances = (1.0,)
    config.finite.widths = (32, 64, 128, 256, 512)
    config.finite.members = 32
    config.finite.max_tau = 10.0

    if variant == "paper":
        config.taus = decades(-2, 10, per_decade=4)
        config.data.train_size = config.data.test_size = 1000
        config.model.weight_variances = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
        config.finite.widths = ()
        config.finite.headroom = 16.0  # Erf at small σw² grows nine times sharper as it trains.
    return config
