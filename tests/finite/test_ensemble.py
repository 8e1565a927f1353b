"""The compiled programs of a group of members."""

import dataclasses

import jax
import numpy as np
from support import SMALL, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble


def build(keys, width):
    data = data_lib.load(settings(keys).data)
    return Ensemble.build(
        training_setup(keys), data, 1.0, width, Devices.from_devices(jax.devices())
    )


def test_a_member_depends_on_the_seed_and_not_on_its_group():
    def read_out(ensemble):
        return ensemble.fetch(ensemble.init().init_params["read_out"]["kernel"])

    ensemble = build(SMALL, 16)
    together, later = read_out(ensemble), dataclasses.replace(ensemble, members=range(2, 6))
    np.testing.assert_array_equal(read_out(later)[:2], together[2:])
    assert np.abs(read_out(build(SMALL | {"seed": 1}, 16)) - together).max() > 0.1


def test_the_memory_of_a_step_follows_the_batch_and_not_the_data():
    def working_bytes(points):
        keys = SMALL | {"data.train_size": points, "finite.batch_size": 8, "model.depth": 1}
        ensemble, block = build(keys, 512), training_setup(keys).schedule(0.01, points).block(0, 4)
        lowered = ensemble.training_program.lower(ensemble.abstract(), ensemble.shared, block)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(50_000) < 1.2 * working_bytes(5_000)
