"""Each tensor's exponents of width, and the factors on its gradient and update that cancel them.

With `m = width / base width`, the outputs are divided by `γ`: 1 under the NTK parameterisation, and
`richness · √m` under μP. For SGD and Adam the factors below are equivalent to the table in Tensor
Programs V (Yang et al. 2021).
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import pandas as pd

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.model import Params


class TensorExponents(NamedTuple):
    """How one parameter tensor behaves as the width grows. Each is a power of the width.

    Attributes:
      size: That of its number of entries.
      gradient: `a`, that of `‖∂z/∂tensor‖²`. None if the tensor has no gradient.
      update: `b`, that of the first update's effect on the outputs, `|⟨∂z/∂tensor, update⟩|`, when
        the optimiser is given the rescaled gradient. None if that was not measured, or is zero.
    """

    size: float
    gradient: float | None
    update: float | None = None


@dataclasses.dataclass(frozen=True)
class Exponents:
    """The exponents of a network's tensors under one optimiser. They hold at every width.

    Attributes:
      tensors: Each tensor's name, as in `Dense_0/kernel`, with its exponents.
      measured_at: The smaller of the two widths at which they were measured.
      entrywise: Whether the optimiser treats each entry by itself, as Adam does.
      relative_steps: Whether the optimiser sizes its steps by the parameters, as LAMB does.
    """

    tensors: tuple[tuple[str, TensorExponents], ...]
    measured_at: int
    entrywise: bool = False
    relative_steps: bool = False

    def to_json(self) -> dict[str, Any]:
        """Returns the exponents as a run's folder stores them."""
        tensors = {name: tensor._asdict() for name, tensor in self.tensors}
        return dataclasses.asdict(self) | {"tensors": tensors}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Reads what `to_json` returned."""
        tensors = tuple((name, TensorExponents(**each)) for name, each in saved["tensors"].items())
        return cls(**{**saved, "tensors": tensors})

    def table(self) -> pd.DataFrame:
        """Returns a row for each `tensor`, with its `gradient_exponent` and `update_exponent`."""
        rows = [(name, tensor.gradient, tensor.update) for name, tensor in self.tensors]
        table = pd.DataFrame(rows, columns=["tensor", "gradient_exponent", "update_exponent"])
        return table.astype({"gradient_exponent": float, "update_exponent": float})

    def map(self, function: Callable[[TensorExponents], Any], like: Params) -> Params:
        """Returns a tree in the form of `like`, with `function` of each tensor's exponents."""
        by_name = dict(self.tensors)

        def of_leaf(path: jax.tree_util.KeyPath, _: object) -> Any:
            if (name := tensor_name(path)) not in by_name:
                raise UserError(
                    f"The parameter {name} was not in the networks whose scaling was measured. A "
                    "module must have the same tensors at every width."
                )
            return function(by_name[name])

        return jax.tree.map_with_path(of_leaf, like)

    def multipliers(self, m: float, like: Params) -> Params:
        """Returns the factors that give each tensor's gradient the same norm at all widths.

        A tensor's factor is `m^(−a/2)`, where `m` is the width over the base width and `a` is its
        `gradient` exponent. The result is a tree in the form of `like`.
        """
        return self.map(lambda tensor: m ** (-(tensor.gradient or 0) / 2), like)

    def gradient_factors(self, m: float, like: Params) -> Params:
        """Returns the factor on each tensor's gradient, apart from `γ`.

        It keeps the gradient's norm the same at all widths, so that a clip keeps its meaning. For
        an entrywise optimiser it keeps the size of each entry instead, so that Adam's ε does.
        """

        def factor(tensor: TensorExponents) -> float:
            if tensor.gradient is None:
                return 1.0
            return m ** ((self.entrywise * tensor.size - tensor.gradient) / 2)

        return self.map(factor, like)

    def update_factors(self, m: float, like: Params) -> Params:
        """Returns the factor on each tensor's update, apart from `γ`, as a tree like `like`.

        It is `m^(−b)`, where `m` is the width over the base width and `b` is the tensor's `update`
        exponent. If that is not set, `b` is half of its `gradient` exponent.
        """

        def factor(tensor: TensorExponents) -> float:
            if tensor.gradient is None:  # Adam turns its rounding noise into steps, as of a bias.
                return m**-0.5
            return m ** -(tensor.gradient / 2 if tensor.update is None else tensor.update)

        return self.map(factor, like)


def tensor_name(path: jax.tree_util.KeyPath) -> str:
    """Returns a tensor's name, as in `Dense_0/kernel`, from its path in a Linen or an NNX tree."""
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    return name.removeprefix("params/").removesuffix("/value")


def tensor_names(params: Params) -> list[str]:
    """Returns the name of each tensor, in the order of `jax.tree.leaves`."""
    return [tensor_name(path) for path, _ in jax.tree.leaves_with_path(params)]
