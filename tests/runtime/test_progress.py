"""Long work says in the log how long it will take, and short work says nothing."""

import itertools
import logging
import types

import pytest

from ntk_vs_finite.runtime import progress


@pytest.mark.parametrize(
    ("total", "pieces", "expected"),
    [
        (402, 1, ["The kernel: 50% done, about 10 minutes left."]),
        (2200, 5, ["The kernel: 10% done, about 20 minutes left."]),
        (210, 1, []),
    ],
)
def test_the_time_left_counts_only_work_that_was_timed(
    monkeypatch, caplog, total, pieces, expected
):
    clock = types.SimpleNamespace(monotonic=itertools.count(500, 3).__next__)
    monkeypatch.setattr(progress, "time", clock)
    with caplog.at_level(logging.INFO), progress.Progress("The kernel", total, 150) as meter:
        meter.skip(50)
        for _ in range(10):
            meter.advance(pieces)
    assert caplog.messages == expected
