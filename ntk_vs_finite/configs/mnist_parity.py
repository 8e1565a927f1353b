"""A CNN on even against odd digits (Shwartz-Ziv and Alemi, figure 3). Variants: paper."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import check_variant, decades, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns a CNN on 200 digits.

    The variant `paper` has the paper's sizes, and solves only the infinite-width limit.
    """
    check_variant(variant, "paper")
    config = default_config()
    config.data.name = "mnist"
    config.data.task = "parity"
    config.data.train_size = config.data.test_size = 200
    config.model.kind = "cnn"
    config.finite.widths = (4, 8, 16, 32)
    config.finite.members = 8

    if variant == "paper":
        config.taus = decades(-2, 10, per_decade=4)
        config.data.train_size = config.data.test_size = 1000
        config.model.weight_variances = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
        config.finite.widths = ()
        config.finite.headroom = 16.0
    return config
