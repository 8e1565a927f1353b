"""Refuses a record with duplicated members or with rows out of order, and names the calls.

A record is all that a Recorder was given, and a member is one of the user's networks. Each error
names the call of `Recorder.add` that is at fault.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.importing import row_order
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.limits import config_agreement
from ntk_vs_finite.models import probing

Outputs = dict[str, np.ndarray]  # By split, each `(points, columns)`.

_OTHER = {"train": "test", "test": "train"}
_MAX_OUTPUTS = 16  # The checks of row order look at no more outputs of a network than this.
_ROUNDING = 2e-6  # Outputs whose relative difference is smaller come from the same network.


def check_members_differ(members: Sequence[MemberLog]) -> None:
    """Raises UserError if two members that a Recorder was given at one width are one network."""
    if repeated := repeated_members(members):
        first, second, step = repeated
        raise UserError(
            f"finish(): {first.call(step)} and {second.call(step)} were given identical "
            "outputs, so they are one network, as from one seed. Members must be "
            "initialised independently. Nothing was removed. Give each its own seed, add "
            "the repeated ones again from step 0, and finish again."
        )


def repeated_members(members: Sequence[MemberLog]) -> tuple[MemberLog, MemberLog, int] | None:
    """Returns two members of one width that are the same network, and the step that shows it.

    Two members are compared at their first common step with outputs that vary from point to point,
    because centred networks all start at zero. The result is None if all members differ.
    """
    steps = {member: set(member.steps()) for member in members}
    pairs = list(itertools.combinations(members, 2))
    for step in sorted(set.union(*steps.values())):
        due = [pair for pair in pairs if all(step in steps[member] for member in pair)]
        arrays = {member: member.read(step) for member in set(itertools.chain(*due))}
        outputs = {member: _some_outputs(arrays[member]) for member in arrays}
        varying = {member for member in arrays if _varies(outputs[member])}
        for first, second in filter(varying.issuperset, due):
            # Different networks can converge to one function, but not to one hidden layer.
            if _equal(outputs[first], outputs[second]) and not _hidden_layers_differ(
                arrays[first], arrays[second]
            ):
                return first, second, step
        pairs = [pair for pair in pairs if not varying.issuperset(pair)]
    return None


def _some_outputs(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    outputs = np.concatenate([arrays[split] for split in SPLITS])
    return outputs[evenly_spaced(len(outputs), row_order.MAX_POINTS)].astype(np.float64)


def _varies(outputs: np.ndarray) -> bool:
    return bool(np.ptp(outputs, axis=0).max() > _ROUNDING * np.abs(outputs).max())


def _hidden_layers_differ(a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray]) -> bool:
    name = "feature_size"
    return name in a and name in b and not _equal(a[name], b[name])


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return probing.close(a, b, _ROUNDING)


class RowOrderAudit:
    """Refuses a Recorder's outputs if their rows are not in the order of the data's points.

    Args:
      data: The data, in the order in which the logs hold its rows.
      targets: By split, the targets of the objective, with a first axis over the examples.
      quadratic: Whether the loss is the squared error.
    """

    def __init__(self, data: Dataset, targets: Mapping[str, np.ndarray], quadratic: bool) -> None:
        self._quadratic = quadratic
        # All the predictions of an example stand side by side, as the columns of its row.
        targets = {split: y.reshape(len(y), -1) for split, y in targets.items()}
        self._sizes = {split: len(y) for split, y in targets.items()}
        self._columns = evenly_spaced(targets["train"].shape[1], _MAX_OUTPUTS)
        self._rows = {split: _distinct_rows(data.split(split).x) for split in SPLITS}
        self._points = {
            split: row_order.SplitGeometry(
                data.split(split).x[rows], targets[split][rows][:, self._columns]
            )
            for split, rows in self._rows.items()
        }
        self._kernels = {
            split: self._points[_OTHER[split]].kernel_from(self._points[split]) for split in SPLITS
        }

    def check(self, logs: Mapping[values.Width, Sequence[MemberLog]]) -> None:
        """Raises UserError at the first sign of rows out of order."""
        by_steps: dict[tuple[int, ...], dict[values.Width, list[MemberLog]]] = {}
        for log in itertools.chain(*logs.values()):
            by_steps.setdefault(log.steps(), {}).setdefault(log.width, []).append(log)
        for alike in by_steps.values():
            if fault := next(self._faults(alike), None):
                raise config_agreement.wrong_row_order(fault)

    def _faults(self, logs: Mapping[values.Width, Sequence[MemberLog]]) -> Iterator[str]:
        """Checks networks that have the same steps: in groups, which reveals more, then alone."""
        everyone = list(itertools.chain(*logs.values()))
        all_steps = everyone[0].steps()
        steps = sorted({*all_steps[:2], all_steps[len(all_steps) // 2], all_steps[-1]})
        outputs = {(log, step): self._read(log, step) for log in everyone for step in steps}

        def side_by_side(group: Sequence[MemberLog]) -> dict[int, Outputs]:
            return {
                step: {s: np.hstack([outputs[log, step][s] for log in group]) for s in SPLITS}
                for step in steps
            }

        ensembles = [members for members in logs.values() if len(members) > 1]
        for group in [everyone, *ensembles] if len(logs) > 1 else ensembles:
            history = side_by_side(group)
            others = f" and {len(group) - 1} other members"
            yield from self._against_inputs(group[0], others, history)
            yield from self._against_targets(group[0], others, history)
            yield from self._between_steps(group[0], others, history.items())
        for members in ensembles if 0 in steps else ():
            half = len(members) // 2
            halves = side_by_side(members[:half]), side_by_side(members[-half:])
            yield from self._between_members(members[0], halves)
        pooled = side_by_side(everyone)
        if 0 in steps:
            yield from self._in_hidden_layers(everyone, pooled)
        off_target: list[str] = []
        for log in everyone:
            yield from self._between_steps(log, "", ((s, self._read(log, s)) for s in all_steps))
            history = side_by_side([log])
            yield from self._against_inputs(log, "", history)
            off_target += itertools.islice(self._against_targets(log, "", history), 1)
        # A single network may stray by chance, unless the ensemble shows that it should not.
        if len(off_target) > 1 or self._points["train"].explain(pooled[steps[-1]]["train"]):
            yield from off_target

    def _against_inputs(
        self, log: MemberLog, others: str, history: Mapping[int, Outputs]
    ) -> Iterator[str]:
        for (step, now), (split, other) in itertools.product(history.items(), _OTHER.items()):
            checked, reference = (
                (self._points[split], now[split]),
                (self._points[other], now[other]),
            )
            if not row_order.ignores_inputs(*checked, *reference, self._kernels[split]):
                continue
            if split == "train" or row_order.generalizes(*reference):
                yield (
                    f"the {split} outputs of {log.call(step)}{others} do not vary with the inputs "
                    f"of their rows, although the {other} outputs do"
                )

    def _against_targets(
        self, log: MemberLog, others: str, history: Mapping[int, Outputs]
    ) -> Iterator[str]:
        if values.first_width(log.width) < row_order.MIN_UNITS or 0 not in history:
            return
        train, start = self._points["train"], history[0]["train"]
        for step, now in history.items():
            if row_order.ignores_targets(train, start, now["train"], self._quadratic):
                yield (
                    f"the train outputs of {log.call(step)}{others} have moved far since step 0, "
                    "but follow neither the targets nor the inputs of their rows"
                )

    def _between_steps(
        self, log: MemberLog, others: str, history: Iterable[tuple[int, Outputs]]
    ) -> Iterator[str]:
        for (earlier, before), (step, now) in itertools.pairwise(history):
            for split, other in _OTHER.items():
                points, pair = self._points[split], (before[split], now[split])
                if not row_order.disagree(points, pair, (before[other], now[other])):
                    continue
                if split == "test" or not row_order.may_be_rewritten(points, *pair):
                    yield (
                        f"the {split} outputs of {log.call(step)}{others} do not agree row by row "
                        f"with those of step {earlier}, although the {other} outputs do"
                    )

    def _between_members(
        self, log: MemberLog, histories: Sequence[Mapping[int, Outputs]]
    ) -> Iterator[str]:
        """Compares how two halves of an ensemble have moved since step 0."""
        train = self._points["train"]
        for step in list(histories[0])[1:]:
            moves = {
                split: [half[step][split] - half[0][split] for half in histories]
                for split in SPLITS
            }
            # Members agree on the training points just by fitting them, which is no reference.
            reference = [row_order.without_targets(train, move) for move in moves["train"]]
            if row_order.disagree(self._points["test"], moves["test"], reference):
                yield (
                    f"the test outputs of {log.call(step)} and the other members of its "
                    "width have not moved alike row by row, although their train outputs have"
                )

    def _in_hidden_layers(
        self, logs: Sequence[MemberLog], history: Mapping[int, Outputs]
    ) -> Iterator[str]:
        """Checks step 0 only, since `add` has compared the later steps with it."""
        train, rows = self._points["train"], self._rows["train"]
        outputs = max((now["train"] for now in history.values()), key=train.input_score)
        score = train.input_score(outputs)
        for log in logs:
            if "feature_size" in log.read(0):
                layers = [row_order.some_units(layer[rows]) for layer in log.first_layers()]
                if row_order.layers_ignore_inputs(train, layers, outputs, score):
                    yield (
                        f"the hidden activations of {log.call(0)} do not vary with the inputs of "
                        "their rows, although the train outputs do"
                    )

    def _read(self, log: MemberLog, step: int) -> Outputs:
        arrays = log.read(step)
        return {
            split: arrays[split].reshape(self._sizes[split], -1)[rows][:, self._columns]
            for split, rows in self._rows.items()
        }


def _distinct_rows(x: np.ndarray) -> np.ndarray:
    """Returns evenly spaced rows of sorted inputs, without any that repeats the one before."""
    rows = evenly_spaced(len(x), row_order.MAX_POINTS)
    chosen = x[rows].reshape(len(rows), -1)
    return rows[np.append(True, (chosen[1:] != chosen[:-1]).any(1))]
