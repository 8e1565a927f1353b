"""The logic of `make accelerator`, with a second CPU device in the accelerator's place."""

import math

import pandas as pd
import pytest
import support

from benchmarks import accelerator, harness

NAN = math.nan
TABLE = pd.DataFrame(
    [
        ("infinite", 1.0, NAN, NAN, math.inf, "test", NAN, "loss", 0.5, NAN),
        ("infinite", 1.0, NAN, NAN, 1.0, "train", NAN, "path_length", 10.0, 0.1),
        ("trained", 1.0, 64, 20, 1.0, "test", NAN, "loss", 0.6, 0.02),
        ("gap", 1.0, 64, 20, 1.0, "test", NAN, "loss", 0.003, 0.0004),
    ],
    columns=[*support.PLACE, "value", "stderr"],
)


def changed(row, column, by):
    table = TABLE.copy()
    table.loc[row, column] += by
    return table


@pytest.mark.parametrize(
    ("row", "column", "harmless", "wrong"),
    [
        (0, "value", 1e-9, 1e-6),  # An exact row may differ only by float64's rounding.
        (1, "value", 0.3, 0.7),  # A sampled row may differ within its errors.
        (1, "stderr", 0.02, 1.0),
        (2, "value", 1e-5, 0.02),  # The same members may not differ by a whole standard error.
        (3, "value", 1e-5, 0.001),
        (3, "value", 0.0, NAN),
    ],
)
def test_each_kind_of_row_has_its_own_tolerance(row, column, harmless, wrong):
    def found(by):
        return accelerator.disagreements(changed(row, column, by), TABLE, accelerator.EXACT)

    assert found(harmless).empty
    assert list(found(wrong).value_reference) == [TABLE.value[row]]


def test_a_row_that_either_table_lacks_disagrees():
    for tables in [(TABLE[1:], TABLE), (TABLE, TABLE[1:])]:
        assert len(accelerator.disagreements(*tables, accelerator.EXACT)) == 1


def test_rounding_in_the_time_of_a_step_does_not_unpair_its_rows():
    assert accelerator.disagreements(changed(2, "tau", 1e-12), TABLE, accelerator.EXACT).empty


@pytest.mark.parametrize(
    ("platform", "table", "time_limit", "failure"),
    [
        ("cpu", TABLE, 480, "no accelerator"),
        ("gpu", changed(0, "value", 0.01), 480, "differ"),
        ("gpu", TABLE, -1, "over its"),
        ("gpu", TABLE, 480, None),
    ],
)
def test_the_check_passes_only_if_all_is_well(monkeypatch, platform, table, time_limit, failure):
    def in_a_child(_, device=None, *__):
        outcome = accelerator.Outcome(TABLE if device == accelerator.CPU else table, "a device")
        return harness.Cost(1.0, 1.0, outcome if device else platform)

    monkeypatch.setattr(harness, "cost", in_a_child)
    monkeypatch.setattr(accelerator, "TIME_LIMIT_SECONDS", time_limit)
    said = accelerator.main()
    assert failure in said if failure else said is None


@pytest.mark.parametrize("case", accelerator.CASES, ids=lambda case: case.name)
def test_each_case_is_a_valid_config(case):
    support.training_setup(case.keys)


def test_a_second_cpu_device_gives_the_first_ones_table(capsys):
    tiny = accelerator.Case("tiny", support.SMALL | {"model.depth": 1, "finite.measure": ()})
    assert accelerator.check((tiny,), accelerator.Device("cpu", 1), support.run)
    header, _, row = capsys.readouterr().out.splitlines()[-3:]
    assert [cell.split(")")[0][-1] for cell in header.split("|")[2:4]] == ["1", "0"]
    assert row.startswith("| tiny |")
