"""The built-in layers, each defined twice: in Flax for finite networks, and in stax for kernels.

stax is the layer library of neural-tangents, whose layers know their infinite-width kernels.

- `base` has the interface of one layer, and `sequential` runs several of them in order.
- `dense`, `convolution`, `pooling`, `attention`, `normalization`, `activations` and `residual`
  hold the layers themselves.
- `architectures` builds a network's layers from `model.kind` or `model.layers`.
- `kernel` computes the kernels of a sequence of layers, and `tangents` imports stax.
"""

from ntk_vs_finite.models.layers.activations import ACTIVATIONS, Activation, Nonlinearity
from ntk_vs_finite.models.layers.attention import Attention
from ntk_vs_finite.models.layers.base import HiddenLayer, Layer, LayerContext, Shape
from ntk_vs_finite.models.layers.convolution import Conv
from ntk_vs_finite.models.layers.dense import Dense
from ntk_vs_finite.models.layers.normalization import LayerNorm
from ntk_vs_finite.models.layers.pooling import AvgPool, GlobalAvgPool
from ntk_vs_finite.models.layers.residual import Residual

__all__ = [
    "ACTIVATIONS",
    "Activation",
    "Attention",
    "AvgPool",
    "Conv",
    "Dense",
    "GlobalAvgPool",
    "HiddenLayer",
    "Layer",
    "LayerContext",
    "LayerNorm",
    "Nonlinearity",
    "Residual",
    "Shape",
]
