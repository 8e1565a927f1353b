"""A transformer that predicts the next character of a text, under μP and AdamW."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import check_variant, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns a small character-level language model. There are no variants.

    The text is Python's language reference, which comes with every Python. Set `data.path` to train
    on your own. Under the maximal-update parameterisation (μP) the networks keep learning features
    however wide they are, and one learning rate suits all widths.
    """
    check_variant(variant)
    config = default_config()
    config.data.name = "text"
    config.data.task = "next_token"
    config.model.kind = "transformer"
    config.model.parameterization = "mup"
    config.finite.widths = (32, 48, 64, 96, 128)
    config.finite.members = 4
    config.finite.objective = "cross_entropy"
    config.finite.optimizer = "adamw"
    config.finite.learning_rate = 0.003
    config.finite.weight_decay = 0.01
    config.finite.batch_size = 16
    config.finite.steps = (1, 3, 10, 30, 100, 200)
    return config
