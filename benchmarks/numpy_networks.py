"""Small ensembles trained in NumPy, and the ways in which a loader can shuffle their rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.importing import audit, row_order

History = dict[int, dict[str, np.ndarray]]  # One member's named arrays, by step.


@dataclasses.dataclass(frozen=True)
class Setup:
    """A ReLU network with one hidden layer. `rate` is in units of the largest stable rate."""

    train: int = 32
    test: int = 32
    features: int = 8
    outputs: int = 1
    members: int = 8
    width: int = 48
    steps: tuple = (0, 1, 10, 40)
    rate: float = 0.5
    inputs: str = "gaussian"
    random_labels: bool = False
    centered: bool = False
    adam: bool = False
    cross_entropy: bool = False


SETUPS = {
    "plain": Setup(),
    "tiny": Setup(train=12, test=9, features=30, members=4),
    "large": Setup(train=200, test=200, features=20, members=3),
    "classes": Setup(train=100, test=60, features=20, outputs=10, members=4, cross_entropy=True),
    "images": Setup(train=64, test=64, features=64, outputs=3, members=4, inputs="images"),
    "random labels": Setup(train=64, test=64, features=200, random_labels=True, steps=(0, 40)),
    "large rate": Setup(train=64, test=64, rate=1.3, random_labels=True, members=4),
    "sparse steps": Setup(steps=(0, 150)),
    "centred": Setup(train=64, test=64, centered=True, members=4),
    "adam": Setup(train=64, test=64, adam=True, members=4),
    "narrow": Setup(train=64, test=64, width=2, features=2, rate=0.2),
    "shifted test": Setup(train=64, test=64, features=2, inputs="shifted", members=4),
    "tokens": Setup(train=100, test=100, features=4, inputs="tokens", random_labels=True),
    "heavy tails": Setup(train=64, test=64, inputs="heavy", members=4),
}


def _inputs(setup: Setup, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that the Recorder is given, and the features that the network computes with."""
    x = rng.normal(size=(setup.train + setup.test, setup.features))
    if setup.inputs == "images":
        images = x.reshape(-1, 8, 8).cumsum(1).cumsum(2) / 4
        edges = np.abs(np.diff(images, axis=1)).reshape(len(x), -1)
        return images[..., None], edges
    if setup.inputs == "tokens":
        ids = rng.integers(50, size=x.shape)
        return ids.astype(float), rng.normal(size=(50, 4))[ids].reshape(len(x), -1)
    if setup.inputs == "shifted":
        x[setup.train :] = 0.1 * x[setup.train :] + 3
    if setup.inputs == "heavy":
        x *= np.exp(rng.normal(size=(len(x), 1)))
    return x, x


def train(setup: Setup, seed: int) -> tuple[Dataset, list[History]]:
    """Returns the data and, by member and step, the `train`, `test` and `hidden` arrays."""
    rng, n = np.random.default_rng(seed), setup.train
    given, x = _inputs(setup, rng)
    x = x / np.sqrt(x.shape[1])
    y = np.tanh(x @ rng.normal(size=(x.shape[1], setup.outputs)))
    if setup.random_labels:
        y = rng.normal(size=y.shape)
    if setup.cross_entropy:
        y = np.eye(setup.outputs)[y.argmax(1)]
    record = []
    for _ in range(setup.members):
        w, a = (rng.normal(size=s) for s in ((x.shape[1], setup.width), (setup.width, y.shape[1])))
        h = np.maximum(x @ w, 0)
        offset = h @ a / setup.width**0.5 * setup.centered
        slopes = (h[:n] > 0) * a[:, 0]
        kernel = (h[:n] @ h[:n].T + x[:n] @ x[:n].T * (slopes @ slopes.T)) / setup.width
        rate = 2 * setup.rate / (np.linalg.eigvalsh(kernel)[-1] + 1)
        moments, history = [[0, 0], [0, 0]], {}
        for step in range(setup.steps[-1] + 1):
            h = np.maximum(x @ w, 0)
            z = h @ a / setup.width**0.5 - offset
            if step in setup.steps:
                history[step] = {"train": z[:n], "test": z[n:], "hidden": h[:n]}
            if setup.cross_entropy:
                z = 4 * np.exp(z) / np.exp(z).sum(1, keepdims=True) - 3 * y
            error = (z - y)[:n] / setup.width**0.5
            grads = x[:n].T @ (error @ a.T * (h[:n] > 0)), h[:n].T @ error
            for weights, grad, moment in zip((w, a), grads, moments, strict=True):
                if setup.adam:
                    moment[:] = 0.9 * moment[0] + 0.1 * grad, 0.99 * moment[1] + 0.01 * grad**2
                    weights -= 0.05 * moment[0] / (np.sqrt(moment[1]) + 1e-8)
                else:
                    weights -= rate * grad
        record.append(history)
    return Dataset(Split(given[:n], y[:n]), Split(given[n:], y[n:]), "numpy"), record


def shuffled(
    record: list[History], names: Sequence[str], when: str, seed: int = 0
) -> list[History]:
    """Reorders the named arrays anew for each `call`, for each `member`, or `once` for all."""

    def reorder(array: np.ndarray, member: int, step: int) -> np.ndarray:
        key = {"call": (member, step), "member": (member,), "once": ()}[when]
        return np.random.default_rng([seed, 1, *key]).permutation(array)

    return [
        {
            step: {k: reorder(v, member, step) if k in names else v for k, v in arrays.items()}
            for step, arrays in history.items()
        }
        for member, history in enumerate(record)
    ]


class MemoryLog:
    """A member's log that is held in memory, so that many records can be checked quickly."""

    def __init__(self, width: int, history: History) -> None:
        self.width, self.history = width, history

    def call(self, step: int) -> str:
        return f"add(step={step})"

    def steps(self) -> tuple[int, ...]:
        return tuple(self.history)

    def read(self, step: int) -> dict[str, np.ndarray]:
        return self.history[step] | {"feature_size": self.history[0]["hidden"].std(keepdims=True)}

    def first_layers(self) -> list[np.ndarray]:
        return [self.history[0]["hidden"]]


def refusal(setup: Setup, data: Dataset, record: list[History]) -> str | None:
    """Why the checks of `add` and `finish` refuse the record, or None if they accept it."""
    for history in record:
        for arrays in list(history.values())[1:]:
            if row_order.layer_is_permuted(arrays["hidden"], history[0]["hidden"]):
                return "hidden rows differ from step 0"
    logs = [MemoryLog(setup.width, history) for history in record]
    targets = {"train": data.train.y, "test": data.test.y}
    try:
        audit.check_members_differ(logs)
        audit.RowOrderAudit(data, targets, not setup.cross_entropy).check({setup.width: logs})
    except UserError as error:
        return str(error)
    return None
