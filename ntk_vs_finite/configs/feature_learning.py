"""Networks that learn features (μP), between their own limit and the kernel's."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import check_variant, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns a one-layer μP network on a single-index task. There are no variants.

    Under the maximal-update parameterisation (μP), hidden layers keep learning however wide they
    are. Wide networks then approach a feature-learning limit, and not the limit that a fixed neural
    tangent kernel describes. This config compares them with both. In a single-index task, the
    target depends on the input only through one direction.
    """
    check_variant(variant)
    config = default_config()
    config.taus = (0.03, 0.1, 0.2, 0.3, 0.5, 1, 2)
    config.data.name = "single_index"
    config.data.train_size = 128
    config.data.test_size = 512
    config.model.parameterization = "mup"
    config.model.depth = 1
    config.model.weight_variances = (2.0,)
    config.finite.widths = (32, 64, 128, 256, 512)
    config.finite.max_tau = 2.0
    return config
