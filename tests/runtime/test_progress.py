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


def test_compiling_and_measuring_are_not_taken_to_come_with_every_step(monkeypatch, caplog):
    """Measurements crowd the start of training, and the first of them is compiled."""
    now = [0.0]
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    measuring = {2: 50.0, 3: 6.0, 4: 6.0}  # Seconds, by step. Ten more measurements follow.
    with caplog.at_level(logging.INFO), progress.Progress("Training", 606) as meter:
        for step in range(1, 7):
            now[0] += 0.4 + 20 * (step == 1)
            if step in measuring:
                with meter.other_work("measuring", to_come=14 - step):
                    now[0] += measuring[step]
            meter.advance()
        now[0] += 0.4
        meter.advance()
    assert caplog.messages == ["Training: 1% done, about 5 minutes left."]  # 600·0.4 + 10·6 s.
