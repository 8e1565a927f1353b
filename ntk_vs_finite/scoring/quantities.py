"""Lists every quantity of `results.csv`, with its label, unit, meaning and range.

To add a quantity that follows from the outputs, add a method to `GaussianOutputs` and a line to
`QUANTITIES`.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. A gap is a quantity's value at a finite width minus its
value in the limit, or the distance between their outputs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.outputs import GaussianOutputs, Value


class Key(NamedTuple):
    """Identifies an estimate within one ensemble at one time. Layer 0 means no hidden layer."""

    quantity: str
    split: str = "train"
    layer: int = 0


Estimates = dict[Key, Estimate]


class Quantity(NamedTuple):
    """Describes one quantity.

    Attributes:
      label: Its name on a figure's axis.
      unit: Its unit under the squared loss.
      meaning: An explanation for the report's reader.
      from_outputs: Computes it on a split, if it follows from the outputs alone.
      splits: The splits on which `from_outputs` is called.
      log: Whether it is drawn on a logarithmic axis.
      minimum, maximum: The range of the values that it can take on any data.
    """

    label: str
    unit: str
    meaning: str
    from_outputs: Callable[[GaussianOutputs, str], Value] | None = None
    splits: tuple[str, ...] = ("train",)
    log: bool = False
    minimum: float = 0.0
    maximum: float = math.inf

    def allows(self, value: float, slack: float = 0.0) -> bool:
        """Whether the value lies within the quantity's range, or at most `slack` outside it."""
        return self.minimum - slack <= value <= self.maximum + slack


_BOTH, _TEST = ("train", "test"), ("test",)
_Y, _Y2 = "target units", "target units²"
_LANGEVIN_BOUND = (
    "A bound on the generalisation gap of Langevin training. It holds on average over data sets, "
    "and is estimated here from this one."
)

# fmt: off
QUANTITIES = {
    "probability_rms": Quantity(
        "Distance of the probabilities", "probability",
        "How far a network's predicted probabilities lie from those of its limit: the root mean "
        "square of √(½‖p − q‖²). With two classes that is the difference in either one's "
        "probability.", log=True),
    "output_rms": Quantity(
        "RMS of member − twin", _Y,
        "How far a network's outputs lie from those of the infinite network with the same start.",
        log=True),
    "output_rms_init": Quantity(
        "RMS of linearized − twin", _Y,
        "The part of a member's distance from its twin that arises because its kernel was random "
        "at the start.",
        log=True),
    "output_rms_drift": Quantity(
        "RMS of member − linearized", _Y,
        "The part of a member's distance from its twin that arises because its kernel changed in "
        "training.", log=True),
    "ntk_error": Quantity(
        "NTK error", "relative",
        "How far a member's neural tangent kernel (NTK) lies from that of the infinite network, in "
        "the Frobenius norm, on up to 32 training points.", log=True),
    "ntk_drift": Quantity(
        "NTK drift", "relative",
        "How far a member's neural tangent kernel (NTK) has moved from its initial value, in the "
        "Frobenius norm, on up to 32 training points.",
        log=True),
    "output_move": Quantity(
        "Move of the outputs", _Y,
        "How far a member's outputs have moved from their initial values, as a root mean square.",
        log=True),
    "feature_drift": Quantity(
        "Feature drift", "relative",
        "How far a hidden layer's activations have moved, relative to their initial size. It falls "
        "with width in the kernel regime, and stays level where features are learned.", log=True),
    "learned_drift": Quantity(
        "Feature drift beyond decay", "relative",
        "How far a hidden layer's activations lie from those of a copy whose parameters have only "
        "shrunk. Weight decay moves the activations at any width, and is no feature learning.",
        log=True),
    "kernel_alignment": Quantity(
        "Kernel alignment", "cosine",
        "How well a hidden layer's activations h suit the targets Y: the centred cosine between "
        "the matrices h hᵀ and Y Yᵀ, on up to 512 training points.", maximum=1),
    "loss": Quantity(
        "Loss of a member", _Y2, "The mean loss per point of one network, drawn at random.",
        GaussianOutputs.loss, _BOTH, log=True),
    "ensemble_loss": Quantity(
        "Loss of the mean", _Y2,
        "The loss of the ensemble's mean prediction; under cross-entropy, of its mean "
        "probabilities.", GaussianOutputs.ensemble_loss, _BOTH, log=True),
    "accuracy": Quantity(
        "Accuracy of a member", "share",
        "The chance that one network, drawn at random, names the right class.",
        GaussianOutputs.accuracy, _BOTH, maximum=1),
    "ensemble_accuracy": Quantity(
        "Accuracy of the mean", "share",
        "How often the ensemble's mean prediction names the right class. It is usually above a "
        "member's.", GaussianOutputs.ensemble_accuracy, _BOTH, maximum=1),
    "log_evidence": Quantity(
        "Log evidence", "nats",
        "The log density of the training targets under the Bayesian network's prior.",
        minimum=-math.inf),
    "marginal_log_likelihood": Quantity(
        "Marginal log likelihood", "nats",
        "How probable the targets y are under the ensemble's mean μ and variance Σ, with unit "
        "noise: the mean of log N(y; μ, 1 + Σ).",
        GaussianOutputs.marginal_log_likelihood, _BOTH, minimum=-math.inf),
    "i_zx_lower": Quantity(
        "I(Z;X|D), lower", "nats",
        "How much a network's output Z tells of its input X. It is a lower bound in a kernel "
        "limit, and an estimate for real networks. It cannot exceed the log of the number of test "
        "points.",
        GaussianOutputs.i_zx_lower, _TEST),
    "i_zx_upper": Quantity(
        "I(Z;X|D), upper", "nats",
        "How much a network's output Z tells of its input X. It is an upper bound in a kernel "
        "limit, and an estimate for real networks.", GaussianOutputs.i_zx_upper, _TEST),
    "i_zx_observed": Quantity(
        "I(Z;X|D), observed", "nats",
        "How much a noisy prediction tells of the input: the output plus unit noise, or a class "
        "drawn from the predicted probabilities. It is at most I(Z;X|D), and has a limit even "
        "where the members come to agree.",
        GaussianOutputs.i_zx_observed, _TEST),
    "i_zy_lower": Quantity(
        "I(Z;Y), fixed decoder", "nats",
        "A lower bound on how much the output Z tells of the target Y. It takes the target to be "
        "the output plus unit noise, or a class drawn from its softmax. It is loose, and can be "
        "negative.",
        GaussianOutputs.i_zy_lower, _TEST, minimum=-math.inf),
    "i_zy_fitted": Quantity(
        "I(Z;Y), fitted decoder", "nats",
        "An estimate of how much the output Z tells of the target Y, by a model of the target "
        "given the output that is fitted to the test set.", GaussianOutputs.i_zy_fitted, _TEST),
    "i_zd_upper": Quantity(
        "I(Z;D|X), upper", "nats",
        "An upper bound on how much the output Z tells of the training set D: the mean KL "
        "divergence of the trained ensemble's outputs from the untrained one's.",
        GaussianOutputs.i_zd_upper, _TEST),
    "path_length": Quantity(
        "Fisher path length", _Y,
        "How far a member's predictions have travelled in training, in the Fisher metric. Under "
        "full-batch descent it is the length of the gradient flow, and otherwise every step "
        "counts."),
    "path_length_bound": Quantity(
        "Path length, upper bound", _Y,
        "An upper bound on the Fisher path length: the integral over time of the members' root "
        "mean square speed along their paths."),
    "path_energy": Quantity(
        "Path energy", "target units² / τ",
        "The integral over time of the members' mean square speed along their paths, in the Fisher "
        "metric."),
    "param_distance_sq": Quantity(
        "‖θ − θ₀‖²", "parameter units²", "How far the parameters have moved, squared.", log=True),
    "fisher_trace": Quantity(
        "Tr F", "1 / τ",
        "How sensitive the predictions are to the parameters: the trace of the Fisher information. "
        "In a kernel limit under the squared loss it is constant."),
    "sharpness": Quantity(
        "Sharpness", "1 / rate",
        "The objective's largest curvature. Steps are stable while it stays below the dashed line.",
        minimum=-math.inf),
    "i_theta_d_estimate": Quantity(
        "I(θ;D), estimate", "nats",
        "An estimate of how much the parameters θ tell of the training set D, by their divergence "
        "from their initial distribution.",
        log=True),
    "i_theta_d_rate": Quantity(
        "dI(θ;D)/dτ", "nats / τ", "The rate at which the estimate of I(θ;D) grows."),
    "i_theta_d_lower": Quantity(
        "I(θ;D), lower", "nats",
        "How much the outputs on these training inputs tell of their targets, I(z(X); Y | X). Its "
        "average over inputs is a lower bound on I(θ;D).",
        log=True),
    "gibbs_i_xt": Quantity(
        "Gibbs I(X;T)", "nats",
        "How much a hidden layer T tells of the input X, when it is read as a random choice of one "
        "neuron, by a softmax over the activations. It is constant in a kernel limit."),
    "gibbs_i_yt": Quantity(
        "Gibbs I(Y;T)", "nats",
        "How much a hidden layer T, read as a random choice of one neuron, tells of the class Y."),
    "gibbs_i_xbar_t": Quantity(
        "Gibbs I(X̄;T)", "nats",
        "How much a hidden layer T, read as a random choice of one neuron, tells of the input "
        "beyond its class."),
    "gibbs_growth": Quantity(
        "Growth of Gibbs I(X;T)", "nats per doubling",
        "What each doubling of a layer's neurons adds to its Gibbs information. It is given only "
        "where that does not die away, and there the information has no limit."),
    "i_y_yhat": Quantity(
        "I(Y;Ŷ)", "nats",
        "How much the predicted class Ŷ tells of the true class Y.", GaussianOutputs.i_y_yhat),
    "i_xbar_yhat": Quantity(
        "I(X̄;Ŷ)", "nats",
        "How much the predicted class Ŷ tells of the input beyond its true class.",
        GaussianOutputs.i_xbar_yhat),
    "i_sw_estimate": Quantity(
        "I(S;W), estimate", "nats",
        "Lan and Barner's estimate of how much the weights W tell of the training set S: I(X̄;T) "
        "of layer 1, plus I(Y;Ŷ)."),
    "gen_gap": Quantity(
        "Generalisation gap", "accuracy", "Training accuracy minus test accuracy.",
        minimum=-1, maximum=1),
    "gen_estimate": Quantity(
        "Estimate of the gap", "accuracy",
        "Lan and Barner's estimate √(I(S;W)/2N) of the generalisation gap, for N training points. "
        "The measured gap, beside it, can exceed it."),
    "gen_bound_negrea": Quantity(
        "Negrea et al.'s bound", "accuracy", _LANGEVIN_BOUND),
    "gen_bound_haghifam": Quantity(
        "Haghifam et al.'s bound", "accuracy", _LANGEVIN_BOUND),
}
# fmt: on

# These are distances between corresponding networks, so they exist only as gaps.
DISTANCES = ("probability_rms", "output_rms", "output_rms_init", "output_rms_drift")
# These mean the same in an ensemble of any size, so a few members may be compared in them with an
# infinite ensemble. The loss of the members' mean, for one, falls as there are more of them.
FREE_OF_ENSEMBLE_SIZE = {"loss", "accuracy", "gen_gap", "fisher_trace"}
FREE_OF_ENSEMBLE_SIZE |= {"i_zx_lower", "i_zx_upper", "i_zx_observed"}
FREE_OF_ENSEMBLE_SIZE |= {"gibbs_i_xt", "gibbs_i_yt", "gibbs_i_xbar_t"}
# These are undefined where the members do not differ.
NEED_VARIANCE = ("i_zx_lower", "i_zx_upper", "i_zd_upper")


def score(outputs: GaussianOutputs) -> Estimates:
    """Computes every quantity that follows from the outputs alone and applies to the data."""
    values = {
        Key(name, split): quantity.from_outputs(outputs, split)
        for name, quantity in QUANTITIES.items()
        for split in quantity.splits
        if quantity.from_outputs
    }
    estimates = {
        key: value if isinstance(value, Estimate) else Estimate(float(value))
        for key, value in values.items()
        if value is not None
    }
    return with_gen_gap(estimates)


def with_gen_gap(estimates: Estimates) -> Estimates:
    """Adds the training accuracy minus the test accuracy, if the accuracies are present.

    Call it within each replicate of a jackknife, since the two share only part of their error.
    """
    if Key("accuracy") not in estimates:
        return estimates
    gap = estimates[Key("accuracy")] - estimates[Key("accuracy", "test")]
    return estimates | {Key("gen_gap", "test"): gap}


def layer_means(quantity: str, values: np.ndarray | None) -> Estimates:
    """Averages `(members, layers)` values over the members. The result is empty for None."""
    columns = enumerate(() if values is None else values.T, start=1)
    return {Key(quantity, layer=layer): estimate.from_members(column) for layer, column in columns}


def gibbs_layer(layer: int, information: tuple[Estimate, ...], has_classes: bool) -> Estimates:
    """Gives keys to a hidden layer's Gibbs information.

    Args:
      layer: The layer's number, from 1.
      information: I(X;T), I(Y;T) and their difference.
      has_classes: Whether the data has classes. If not, only I(X;T) is returned.
    """
    names = ("gibbs_i_xt", "gibbs_i_yt", "gibbs_i_xbar_t")[: 3 if has_classes else 1]
    return {Key(name, layer=layer): value for name, value in zip(names, information, strict=False)}


def with_derived(estimates: Estimates, train_size: int) -> Estimates:
    """Adds Lan and Barner's estimates of I(S;W) and of the generalisation gap.

    They are added only if the first layer's Gibbs information and I(Y;Ŷ) are among the estimates.
    `train_size` is the number of training points.
    """
    derived: Estimates = {}
    first_layer = Key("gibbs_i_xbar_t", layer=1)
    if first_layer in estimates and Key("i_y_yhat") in estimates:
        i_sw = derived[Key("i_sw_estimate")] = estimates[first_layer] + estimates[Key("i_y_yhat")]
        derived[Key("gen_estimate", "test")] = (i_sw * (0.5 / train_size)).sqrt()
    return estimates | derived
