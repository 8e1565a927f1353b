"""Counts how often the `Recorder` catches shuffled rows, and how often it refuses sound ones."""

import itertools

from benchmarks.numpy_networks import SETUPS, refusal, shuffled, train

SEEDS = range(200, 205)  # The tests use other seeds.
ORDERS = ("call", "member", "once")  # A new order at each call, for each member, or one throughout.
SHUFFLED = {"test": ["test"], "train": ["train"], "both": ["train", "test"], "hidden": ["hidden"]}


def row_order() -> str:
    """Shuffles the rows of small NumPy ensembles in each way, and counts the refusals."""
    lines, false_alarms = [], 0
    for name, setup in SETUPS.items():
        trained = [train(setup, seed) for seed in SEEDS]
        false_alarms += sum(refusal(setup, data, record) is not None for data, record in trained)
        caught = {
            label: sum(
                refusal(setup, data, shuffled(record, arrays, order)) is not None
                for (data, record), order in itertools.product(trained, ORDERS)
            )
            for label, arrays in SHUFFLED.items()
        }
        lines.append(f"{name}: {caught} of {len(SEEDS) * len(ORDERS)}")
    sound = len(SETUPS) * len(SEEDS)
    return "\n  ".join([f"{false_alarms} of {sound} sound records were refused", *lines])
