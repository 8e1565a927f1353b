"""Files as people have them, against values that this package did not compute."""

import html
import math

import pytest
from support import DATA, run, value

from ntk_vs_finite.errors import UserError

CASES = DATA / "cases"
PIXELS = {
    "data.test_path": CASES / "pixels-test.csv",
    "data.target": "label",
    "data.task": "classification",
    "taus": math.inf,
}


@pytest.fixture
def solve(tmp_path):
    def solve(file, keys=()):
        source = {"data.name": "file", "data.path": CASES / file, "data.test_path": CASES / file}
        return run(source | {"finite.widths": (), "taus": 1.0} | dict(keys), tmp_path)

    return solve


@pytest.mark.parametrize(
    ("file", "keys", "rows", "loss"),
    [
        ("categories.csv", {}, 40, 0.00873818),
        ("missing-cells.csv", {"data.missing": "drop"}, 36, 0.00934547),
        ("aligned.data", {"data.read_options": {"header": None}}, 30, 0.00392177),
        ("small.arff", {}, 24, 0.0708232),
    ],
)
def test_training_loss(solve, file, keys, rows, loss):
    found = solve(file, keys)
    assert len(found.data.train) == rows
    assert value(found.results, "infinite", "loss", "train") == pytest.approx(loss, rel=1e-5)


def test_pixels_as_columns_are_warned_of(solve):
    found = solve("pixels-train.csv", PIXELS)
    assert value(found.results, "infinite", "loss", "test") == pytest.approx(1331.02, rel=1e-5)
    [note] = found.data.notes
    assert all(part in note for part in ("'p0'", "1,722", "data.image_shape"))


def test_pixels_as_images(solve):
    found = solve("pixels-train.csv", PIXELS | {"data.image_shape": "6,6"})
    assert value(found.results, "infinite", "loss", "test") == pytest.approx(0.0532535, rel=1e-5)
    assert not found.data.notes


def test_pixels_as_images_go_through_convolutions(solve):
    found = solve("pixels-train.csv", PIXELS | {"data.image_shape": "6,6", "model.kind": "cnn"})
    assert value(found.results, "infinite", "accuracy", "test") > 0.9


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("missing-cells.csv", r"(?s)3 problems.*'soil'.*'rain_mm'.*'ph'.*data\.missing"),
        ("aligned.data", r"^(?!.*'sep').*has no header.*'header': None"),
        ("sparse.libsvm", "libsvm.*load_svmlight_file"),
    ],
)
def test_errors(solve, file, message):
    with pytest.raises(UserError, match=message):
        solve(file)


def test_the_names_of_classes_and_categories_stay_text(tmp_path):
    names = ("007", "<b>$x^$</b>", "=1+1", "NA")
    rows = "".join(f"{i / 7},{['<i>a', '<I>A', 'b'][i % 3]},{names[i % 4]}\n" for i in range(12))
    (tmp_path / "t.csv").write_text("a,b,kind\n" + rows)
    keys = {"data.name": "file", "data.path": tmp_path / "t.csv", "data.task": "classification"}
    assert run(keys | {"finite.widths": (), "taus": 1.0}, tmp_path / "run").data.classes == names
    page = (tmp_path / "run" / "report.html").read_text()
    assert html.escape(", ".join(names)) in page
    assert html.escape("<I>A") in page
