"""The advice in a message works when it is followed, in each kind of run that can receive it."""

import math
import re

import flax.linen as nn
import pytest
from support import module_with, plan, settings, training_setup

from ntk_vs_finite import Run, UserError
from ntk_vs_finite.analysis import forecast
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.training.setup import RECORDED

MODULE = {"model.module": module_with(nn.relu)}
LANGEVIN = {"finite.optimizer": "langevin"}
RUNS = {
    "layers": {},
    "lecun": {"model.parameterization": "lecun"},
    "fixed rate": {"finite.learning_rate": 0.01},
    "flow": {"finite.optimizer": "flow"},
    "adam": {"finite.optimizer": "adam", "model.parameterization": "standard"},
    "mup": {"model.parameterization": "mup"},
    "langevin": LANGEVIN | {"model.parameterization": "lecun"},
    "module": MODULE,
}


def named_settings(advice):
    """The `key=value` pairs that a message names."""
    return dict(re.findall(r"((?:model|finite|infinite)\.\w+)=(\w+)", advice))


@pytest.mark.parametrize("keys", RUNS.values(), ids=RUNS)
def test_advised_settings_are_accepted_and_say_when_the_folder_would_refuse_them(keys):
    for advice in vars(Advice.from_setup(training_setup(keys))).values():
        changes = named_settings(advice)
        plan(keys | changes)
        refused = compatibility.refused_changes(settings(keys), settings(keys | changes))
        assert bool(refused) == bool(changes), "It advises what the run already has."
        assert "new folder" in advice or not refused


@pytest.mark.parametrize("name", ["layers", "fixed rate", "flow"])
def test_the_advice_for_shorter_steps_shortens_them(name):
    def steps(keys):
        setup = training_setup(keys)
        schedule = setup.schedule(setup.step_rule.rate(curvature=100.0), 64)
        return schedule.completes_step.sum()

    keys = RUNS[name]
    advice = Advice.from_setup(training_setup(keys)).shorter_steps
    changes = named_settings(advice)
    if "raise finite.headroom" in advice:
        changes["finite.headroom"] = 4 * settings(keys).finite.headroom
    if "lower finite.learning_rate" in advice:
        changes["finite.learning_rate"] = keys["finite.learning_rate"] / 4
    assert steps(keys | changes) > 3 * steps(keys)


def test_networks_trained_elsewhere_are_given_no_key_and_no_command():
    setup = training_setup({"data.name": RECORDED, "finite.learning_rate": 0.01})
    for advice in vars(Advice.from_setup(setup)).values():
        assert not re.search(r"\b(finite|model)\.|command", advice)


def test_a_run_that_would_never_be_measured_is_told_to_add_a_time():
    keys = {"taus": (math.inf,), "finite.max_tau": 1e9}
    with pytest.raises(UserError, match="Add such a time to taus"):
        plan(keys)
    plan(keys | {"taus": (1, math.inf)})


@pytest.mark.parametrize("model", [{}, MODULE])
def test_langevin_under_mup_is_offered_only_what_works_for_a_classifier(model):
    keys = LANGEVIN | model | {"model.parameterization": "mup", "finite.objective": "cross_entropy"}
    with pytest.raises(UserError, match=r"Unset model\.parameterization") as refusal:
        plan(keys)
    plan(keys | {"model.parameterization": None})
    for optimizer in re.split(", | or ", str(refusal.value).rpartition("use ")[2].rstrip(".")):
        plan(keys | {"finite.optimizer": optimizer})


def test_a_forecast_is_advised_only_to_a_run_that_can_have_one(tmp_path):
    with pytest.raises(UserError, match="has no forecast yet"):
        _ = Run(Folder.at(tmp_path), plan({})).forecast
    forecast.check(plan({}).limits)
    with pytest.raises(UserError, match="needs a limit in closed form"):
        _ = Run(Folder.at(tmp_path), plan(RUNS["adam"])).forecast
