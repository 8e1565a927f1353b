"""The settings that `rotations` and `fashion_mnist`, from Lan and Barner's paper, share."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import default_config


def training(epochs: int, members: int) -> ConfigDict:
    """Returns the paper's recipe: Glorot weights, no hidden biases, cross-entropy, Adam.

    Args:
      epochs: The number of full-batch updates, at most 1,000.
      members: The number of networks in each ensemble.
    """
    config = default_config()
    config.model.parameterization = "standard"
    config.model.weight_variances = (1.0,)
    config.model.bias_variance = 0.0
    config.finite.objective = "cross_entropy"
    config.finite.optimizer = "adam"
    config.finite.learning_rate = 0.03
    config.finite.members = members
    steps = (0, 1, 2, 5, 10, 20, 50, 100, 200, 300, 500, 700, 1000)
    config.finite.steps = tuple(step for step in steps if step <= epochs)
    return config


def wide() -> ConfigDict:
    """Returns a small run with an infinite-width limit: NTK parameterisation and squared loss."""
    config = default_config()
    config.data.train_size = config.data.test_size = 128
    config.finite.widths = (16, 32, 64, 128)
    config.finite.members = 8
    config.finite.max_tau = 0.3
    return config
