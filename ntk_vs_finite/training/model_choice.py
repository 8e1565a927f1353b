"""Turns the keys under `model` into the family of networks that a run trains.

No other code asks which kind of model the config names.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.config import user_code
from ntk_vs_finite.config.model import DEFAULT_VARIANCES, TRANSFORMER
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.branches import Branch
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.layers import architectures
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.parameterizations import PARAMETERIZATIONS
from ntk_vs_finite.models.transformer import TransformerFactory
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.scaling.module import RescaledModule

_DEFAULTS = config.ModelSettings()


def model_from_config(
    settings: config.Settings,
    rules: config.Rules,
    exponents: Exponents | None = None,
    outputs: int | None = None,
    vocabulary_size: int = 0,
) -> Model:
    """Builds the family of networks. It runs none of the user's code.

    Args:
      settings: The config.
      rules: The rules of the release that began the run.
      exponents: How a module's tensors scale with width, if that has been measured.
      outputs: The number of outputs in one prediction, or None until the data has been loaded.
      vocabulary_size: The number of different token ids, or 0 if the inputs are not token ids.

    Raises:
      UserError: For an unknown name, or for a key that does not apply to this kind of model.
    """
    model = settings.model
    with config.about("model.kind"):
        config.choice(*architectures.KINDS, TRANSFORMER)(model.kind)
    config.chosen("model.parameterization", model.parameterization or "ntk", PARAMETERIZATIONS)
    if model.kind != TRANSFORMER and model.head_size != _DEFAULTS.head_size:
        raise UserError("model.head_size acts only under model.kind=transformer.")
    named_by_kind = model.layers is None and model.module is None
    if model.branch_exponent and not (named_by_kind and model.kind in ("resnet", TRANSFORMER)):
        raise UserError(
            "model.branch_exponent acts only under model.kind=resnet or transformer. In "
            "model.layers use Residual(…, scale=…), and in a module scale the branches yourself."
        )
    if not model.is_module:
        return Layered.from_config(model, rules.uniform_pytorch)
    if model.module is None:
        return _transformer(settings, exponents, outputs, vocabulary_size)
    if model.layers is not None:
        raise UserError("model.module and model.layers both describe the network. Set only one.")
    factory = user_code.current(model.module) if callable(model.module) else model.module
    if not rules.measured_scaling:
        return UserModule(
            factory,
            infers_layers=rules.inferred_layers,
            sets_any_mode_argument=rules.any_mode_argument,
        )
    return _module(factory, model, exponents)


def _module(
    factory: Callable[..., Any] | str, model: config.ModelSettings, exponents: Exponents | None
) -> UserModule:
    """Returns a Flax module's networks, as written or rescaled by `model.parameterization`."""
    scheme = model.parameterization
    if scheme is None:
        return UserModule(factory)
    if scheme not in ("ntk", "mup"):
        raise UserError(
            f"model.parameterization={scheme} describes the built-in layers, and a module draws "
            "its own weights. Unset it to train the module as written, or use ntk or mup."
        )
    return RescaledModule(
        factory,
        base_width=model.base_width,
        richness=model.richness if scheme == "mup" else None,
        exponents=exponents,
    )


def _transformer(
    settings: config.Settings,
    exponents: Exponents | None,
    outputs: int | None,
    vocabulary_size: int,
) -> UserModule:
    model = settings.model
    every_position = settings.data.task == "next_token"
    branch = Branch.for_depth(model.depth, model.branch_exponent)
    factory = TransformerFactory(
        model.depth, model.head_size, vocabulary_size, outputs, every_position, branch
    )
    networks = _module(factory, model, exponents)
    _check_transformer_keys(model)
    _check_transformer_widths(settings)
    name = f"transformer of {model.depth_in_words} with heads of size {model.head_size}"
    return dataclasses.replace(networks, built_in_name=name, branches=factory.branches)


def _check_transformer_keys(model: config.ModelSettings) -> None:
    """Refuses the keys that describe the built-in layers, and that the transformer would ignore."""
    weight_variance, bias_variance = DEFAULT_VARIANCES
    harmless_values = {
        "activation": (_DEFAULTS.activation, "gelu"),
        "weight_variances": (None, (weight_variance,)),
        "bias_variance": (None, bias_variance),
    }
    for key, harmless in harmless_values.items():
        if getattr(model, key) not in harmless:
            raise UserError(
                f"model.{key} does not apply to model.kind=transformer, which always uses GELU and "
                "draws its own weights. Leave that key out, or give your own model.module."
            )


def _check_transformer_widths(settings: config.Settings) -> None:
    """Refuses any width that cannot be divided into whole attention heads."""
    model, widths = settings.model, settings.finite.widths
    named = [("finite.widths", width) for width in widths]
    if model.parameterization or not widths:  # Networks of the base width are then drawn too.
        named.append(("model.base_width", model.base_width))
    for key, width in named:
        if not isinstance(width, int):
            raise UserError(
                f"{key} has the entry {width}, but all layers of model.kind=transformer share one "
                "width. Give whole numbers."
            )
        if width % model.head_size:
            raise UserError(
                f"{key}: the width {width} is not a multiple of model.head_size={model.head_size}, "
                "so it cannot be divided into attention heads. Change one of the two."
            )
