"""The folder's format: older versions, newer ones, and a header that is neither."""

import json
import math
import shutil

import numpy as np
import pytest
from support import DATA, KEPT, rows, run, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.store.folder import FORMAT_VERSION


def test_a_newer_format_is_refused(copy):
    header = json.loads((copy / "config.json").read_text())
    assert {"jax", "flax", "neural-tangents"} < set(header["versions"])
    assert header["devices"] == ["cpu"]
    (copy / "config.json").write_text(json.dumps(header | {"format_version": 99}))
    for open_it in (ntk_vs_finite.load, lambda folder: run(KEPT, folder)):
        with pytest.raises(UserError, match=r"format version 99, which is newer.*Upgrade"):
            open_it(copy)


def test_a_header_that_lacks_a_part_is_named(copy):
    (copy / "config.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(UserError, match=r"config.json has no 'config'"):
        ntk_vs_finite.load(copy)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_opens_and_resumes(version, tmp_path, updates):
    shutil.unpack_archive(DATA / "runs" / f"format-{version}.tar.gz", tmp_path, filter="data")
    old = ntk_vs_finite.load(tmp_path)
    table, config = old.results, old.config
    module, variables = old.member(16, 2)
    outputs = old.predictions(16).members[2]
    np.testing.assert_allclose(module.apply(variables, old.data.test.x), outputs, atol=1e-5)

    config.taus, config.finite.max_tau = (0.3, 1.0, 2.0, math.inf), 2.0
    with without_figures():
        grown = ntk_vs_finite.run(config, tmp_path).results
    assert sum(updates) == 2 * (grown.step.max() - table.step.max())  # With the linearisations.
    place = list(table.columns[:-2])
    both = table.merge(grown, on=place, suffixes=("", "_now"))
    assert len(both) == len(table)
    sampled = 4 * both.stderr.fillna(0) * both.quantity.str.match("gibbs|path_length")
    assert ((both.value - both.value_now).abs() <= 1e-4 + sampled).all()
    assert rows(grown, "gap", "output_rms", "test", tau=2.0).value.item() < 0.6
