"""Fashion-MNIST: MLP4 to MLP6 of Lan and Barner. Variants: paper, wide, langevin, classifier."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import _lan_barner, check_variant, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns the config that trains the paper's networks on 1,000 images, or a variant of it.

    The paper is "A Probabilistic Representation of DNNs: Bridging Mutual Information and
    Generalization" (2021). Its MLP4, MLP5 and MLP6 are the three entries of `finite.widths`.

    Args:
      variant: `paper` uses all images, and the paper's numbers of epochs and networks. `wide` uses
        the NTK parameterisation and the squared loss, so that there is an infinite-width limit to
        compare with. `langevin` adds noise to training, which two generalisation bounds need.
        `classifier` trains with momentum on minibatches.
    """
    check_variant(variant, "paper", "wide", "langevin", "classifier")
    if variant == "classifier":
        config = _classifier()
    elif variant == "wide":
        config = _lan_barner.wide()
    else:
        epochs, members = (1000, 100) if variant == "paper" else (200, 4)
        config = _lan_barner.training(epochs, members)
        config.finite.widths = ((512, 256), (256, 128), (32, 16))
        if variant != "paper":
            config.data.train_size = config.data.test_size = 1000
    if variant == "langevin":
        config.finite.optimizer = "langevin"
    config.data.name = "fashion_mnist"
    config.data.task = "classification"
    return config


def _classifier() -> ConfigDict:
    """Returns an everyday classifier: He's initialisation, cross-entropy, momentum, minibatches."""
    config = default_config()
    config.data.train_size = 1000
    config.data.test_size = 500
    config.model.parameterization = "lecun"
    config.model.weight_variances = (2.0,)
    config.model.bias_variance = 0.0
    config.finite.objective = "cross_entropy"
    config.finite.optimizer = "momentum"
    config.finite.batch_size = 64
    config.finite.headroom = 32.0  # Steps stay stable until the curvature has grown 32-fold.
    config.finite.steps = (3, 10, 30, 100, 300)
    config.finite.widths = (64, 128, 256, 512)
    config.finite.members = 8
    return config
