"""MLP4 to MLP6 on Fashion-MNIST (Lan and Barner). Variants: paper, wide, langevin."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import _lan_barner, check_variant


def get_config(variant: str | None = None) -> ConfigDict:
    check_variant(variant, "paper", "wide", "langevin")
    if variant == "wide":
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
