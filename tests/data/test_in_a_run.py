"""Two things that need a whole run: that images reach a CNN, and names reach the report."""

import html
import math

from data_samples import CASES
from support import run, value


def test_pixels_as_images_go_through_convolutions(tmp_path):
    keys = {
        "data.name": "file",
        "data.path": CASES / "pixels-train.csv",
        "data.test_path": CASES / "pixels-test.csv",
        "data.target": "label",
        "data.image_shape": "6,6",
        "model.kind": "cnn",
        "finite.widths": (),
        "taus": math.inf,
    }
    assert value(run(keys, tmp_path).results, "infinite", "accuracy", "test") > 0.9


def test_the_names_of_classes_and_categories_stay_text(tmp_path):
    names = ("007", "<b>$x^$</b>", "=1+1", "NA")
    rows = "".join(f"{i / 7},{['<i>a', '<I>A', 'b'][i % 3]},{names[i % 4]}\n" for i in range(12))
    (tmp_path / "t.csv").write_text("a,b,kind\n" + rows)
    keys = {"data.name": "file", "data.path": tmp_path / "t.csv", "data.task": "classification"}
    assert run(keys | {"finite.widths": (), "taus": 1.0}, tmp_path / "run").data.classes == names
    page = (tmp_path / "run" / "report.html").read_text()
    assert html.escape(", ".join(names)) in page
    assert html.escape("<I>A") in page
