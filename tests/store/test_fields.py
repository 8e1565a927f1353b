"""The names in a checkpoint are those of the folder's format."""

import jax
import pytest
from support import images, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.store import fields


def parameters(*prefixes):
    return {f"{prefix}.read_out.{name}" for prefix in prefixes for name in ("kernel", "bias")}


BOUNDS = {f"bounds.{name}" for name in ("points", "negrea", "haghifam", "evidence")}
OWN = {
    "sgd": parameters("probe"),
    "momentum": parameters("probe", "optimizer.0.trace"),
    "flow": parameters("probe", "optimizer.velocity"),
    "adam": parameters("optimizer.0.mu", "optimizer.0.nu") | {"optimizer.0.count"},
    "langevin": {"optimizer.steps", "optimizer.key", *BOUNDS},
}


@pytest.mark.parametrize("optimizer", OWN)
def test_the_names_of_a_state(optimizer):
    setup = training_setup({"finite.optimizer": optimizer, "model.depth": 0})
    data = data_lib.load(settings({}).data, images(6), images(4))
    state = Ensemble.build(setup, data, 1.5, 4, Devices.from_devices(jax.devices())).abstract()
    shared = parameters("start", "shift") | {"anchor", "length", "losses", "rose"}
    assert set(fields.by_name(state)) == shared | OWN[optimizer]


def test_a_name_that_the_format_lacks_is_never_saved(tmp_path):
    with pytest.raises(KeyError, match="no place for begin"):
        fields.by_name({"begin": 0.0})
    with pytest.raises(KeyError, match="no place for outputs"):
        fields.save_measurement(tmp_path, {"outputs": 0.0})
