"""Your own data: a table, arrays, or a folder of images, at data.path."""

from ml_collections import ConfigDict

from ntk_vs_finite.configs import check_variant, default_config


def get_config(variant: str | None = None) -> ConfigDict:
    """Returns the defaults with a file as the data source, whose `data.path` is still to be set."""
    check_variant(variant)
    config = default_config()
    config.data.name = "file"
    return config
