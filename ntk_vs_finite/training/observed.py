"""What a run learns from its data, its folder and the user's code, and not from its config."""

from typing import NamedTuple

from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.training.batches import Batches
from ntk_vs_finite.training.kernel_survey import KernelSurvey
from ntk_vs_finite.training.optimizers import OptimizerTraits


class DataSize(NamedTuple):
    """The sizes of the data.

    Attributes:
      train, test: The numbers of examples on which the networks are measured.
      outputs: The number of outputs in one prediction.
      vocabulary_size: The number of different token ids, or 0 if the inputs are not token ids.
      predictions: The number of predictions that one example makes.
      corpus: The number of sequences that batches are drawn from, or 0 if those are `train`.
    """

    train: int
    test: int
    outputs: int
    vocabulary_size: int = 0
    predictions: int = 1
    corpus: int = 0


class Observed(NamedTuple):
    """What a config cannot say, and only running the user's code or reading the folder can.

    Attributes:
      optimizer: The traits of the user's optimiser.
      has_train_mode: Whether the user's module acts differently in training, as with BatchNorm.
      batches: The batches that the user's own loop took, if a `Recorder` was given them.
      exponents: How the network and the optimiser scale with width, if that was measured.
      data_size: The size of the data, once it is loaded.
      kernel_survey: What untrained networks have shown of the kernel, if it was surveyed.
      path_steps: The steps between which the paths of the user's own networks are measured.
      ensemble_sizes: How many such networks each width has.
      rates_differ: Whether the user trained their widths at different learning rates.
    """

    optimizer: OptimizerTraits = OptimizerTraits()
    has_train_mode: bool = False
    batches: Batches | None = None
    exponents: Exponents | None = None
    data_size: DataSize | None = None
    kernel_survey: KernelSurvey | None = None
    path_steps: tuple[int, ...] | None = None
    ensemble_sizes: tuple[int, ...] = ()
    rates_differ: bool = False
