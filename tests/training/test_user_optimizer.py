"""A user's Optax optimiser: whether it is linear, and whether it is still the same."""

import jax
import numpy as np
import optax
import pytest
from support import SMALL, assert_same_table, contents, run

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.training.optimizers import introspection
from ntk_vs_finite.training.optimizers.user import UserOptimizer

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

RNG = np.random.default_rng(0)
PARAMS = {
    name: {"kernel": RNG.normal(size=shape), "bias": np.zeros(shape[1])}
    for name, shape in (("layer_1", (3, 4)), ("read_out", (4, 1)))
}


def then_sgd(first):
    return lambda learning_rate: optax.chain(first, optax.sgd(learning_rate))


def by_layer(learning_rate):
    rules = {"layer_1": optax.sgd(learning_rate), "read_out": optax.sgd(2 * learning_rate)}
    return optax.partition(rules, lambda params: {name: name for name in params})


def matrices(params):
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def warmed(learning_rate):
    return optax.sgd(optax.linear_schedule(0, learning_rate, 5), momentum=0.5)


LINEAR = {
    "sgd": optax.sgd,
    "warm-up": warmed,
    "accumulation": lambda learning_rate: optax.MultiSteps(optax.sgd(learning_rate), 3),
    "average": then_sgd(optax.ema(0.9)),
}
OTHERS = {
    "lion": optax.lion,
    "adam": optax.adam,
    "lion without decay": lambda learning_rate: optax.lion(learning_rate, weight_decay=0),
    "far clipping": then_sgd(optax.clip_by_global_norm(1e6)),
    "slight decay": then_sgd(optax.add_decayed_weights(1e-8)),
    "centralize": then_sgd(optax.centralize()),
    "mask": then_sgd(optax.masked(optax.set_to_zero(), matrices)),
    "by layer": by_layer,
    "by fan-in": then_sgd(optax.stateless_with_tree_map(lambda grad, _: grad / len(grad))),
    "late decay": then_sgd(
        optax.conditionally_transform(optax.add_decayed_weights(0.1), lambda step: step > 15)
    ),
}
ENTRYWISE = ("adam", "lion without decay", "mask", "by layer")


@pytest.mark.parametrize("name", LINEAR | OTHERS)
def test_an_optimiser_is_found_to_be_linear_or_entrywise_or_neither(name):
    optimizer = UserOptimizer(name, (LINEAR | OTHERS)[name])
    traits = introspection.traits(optimizer, PARAMS, (2, 20))
    assert traits == (name in LINEAR, name == "sgd", name in ENTRYWISE)


def test_a_warm_up_from_zero_does_not_pass_as_linear_in_a_run_of_one_step():
    warmed = UserOptimizer("warmed", lambda learning_rate: optax.adam(lambda step: 0.1 * step))
    assert not introspection.traits(warmed, PARAMS, (0, 1)).linear


def test_the_decay_inside_an_optimiser_is_found():
    adamw = UserOptimizer("adamw", lambda learning_rate: optax.adamw(0.1, weight_decay=0.5))
    assert introspection.decay_share(adamw, 10, 0.1) == pytest.approx(1 - 0.95**10, rel=1e-4)
    assert introspection.decay_share(UserOptimizer("adam", optax.adam), 10, 0.1) == 0


KEYS = SMALL | {"finite.steps": (2, 8), "finite.measure": (), "model.depth": 1}


def test_a_folder_knows_its_optimiser_and_grows_with_it(tmp_path):
    def with_momentum(beta):
        return {"finite.optimizer": lambda learning_rate: optax.sgd(learning_rate, beta)}

    run(KEYS | with_momentum(0.5) | {"finite.steps": 2}, tmp_path / "grown")
    before = contents(tmp_path / "grown")
    with pytest.raises(UserError, match="is not the one that"):
        run(KEYS | with_momentum(0.6), tmp_path / "grown")
    assert contents(tmp_path / "grown") == before
    grown, fresh = (run(KEYS | with_momentum(0.5), tmp_path / name) for name in ("grown", "fresh"))
    assert_same_table(grown.results, fresh.results)

    loaded = ntk_vs_finite.load(tmp_path / "grown")
    assert "twin" in set(loaded.results.ensemble) and len(loaded.convergence)
    with pytest.raises(UserError, match="your own optimiser"):
        loaded.predictions()


def test_one_that_is_not_linear_trains_and_says_why_it_has_no_twins(tmp_path):
    result = run(KEYS | {"finite.optimizer": "optax.lion"}, tmp_path)
    assert set(result.results.ensemble) == {"trained"}
    assert "optax.lion has no known limit" in result.notes[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"finite.optimizer": optax.sgd(0.1)}, "neither a name nor a function"),
        ({"finite.optimizer": lambda learning_rate: 3}, "not an Optax transformation"),
        ({"finite.optimizer": lambda rate: optax.sgd(rate)}, "unexpected keyword"),
        ({"finite.optimizer": "optax.lyon"}, "there is no optax.lyon"),
        ({"finite.batch_size": 13}, "more than the 12 training points"),
        ({"finite.batch_size": 4, "finite.optimizer": "flow"}, "takes no finite.batch_size"),
        ({"infinite.nngp": True, "model.parameterization": "standard"}, "needs a kernel"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_before_any_work(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run(KEYS | keys, tmp_path / "run")
    assert not (tmp_path / "run").exists()
