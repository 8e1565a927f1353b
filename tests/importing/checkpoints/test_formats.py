"""Each format gives back the variables that its own library saved, and no pickle is ever loaded."""

import os
import pickle
import subprocess
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import safetensors.flax
from flax import nnx, serialization, traverse_util
from flax.training.train_state import TrainState

from benchmarks import plain_loop
from ntk_vs_finite import UserError
from ntk_vs_finite.importing.checkpoints import formats
from ntk_vs_finite.importing.checkpoints.formats.base import LoadedTensors
from ntk_vs_finite.importing.checkpoints.pattern import Pattern
from ntk_vs_finite.importing.checkpoints.tensors import TensorFinder
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.store.paths import FolderPath


def layers(seed=0, width=4, names=("Dense_0", "value")):
    rng = np.random.default_rng(seed)
    shapes = {"kernel": (3, width), "bias": (width,)}
    return {n: {k: rng.normal(size=s).astype("f") for k, s in shapes.items()} for n in names}


PARAMS, STATISTICS = layers(), {"BatchNorm_0": {"mean": np.ones(4, "f"), "var": np.zeros(4, "f")}}


def read(path, like=None, item=None):
    finder = TensorFinder(like or {"params": PARAMS}, "the module", item)
    return finder.extract(formats.open_checkpoint(FolderPath(path)), path)


def find(tree, item=None, **like):
    finder = TensorFinder({"params": PARAMS, **like}, "the module", item)
    return finder.extract(LoadedTensors(tree), "FILE")[0]


def assert_same(tree, expected):
    jax.tree.map(np.testing.assert_array_equal, tree, expected)


@pytest.mark.parametrize("form", plain_loop.FORMATS)
def test_every_format_gives_the_parameters_and_not_the_optimisers_copies(tmp_path, form):
    moments = optax.ScaleByAdamState(np.int32(7), layers(1), layers(2))
    state = TrainState(7, None, PARAMS, None, (moments, optax.EmptyState()))
    pattern = plain_loop.save(state, tmp_path / "plain", form, 4, 0)
    (tmp_path / "plain").rename(tmp_path / "a [b]*")
    [checkpoint] = Pattern.parse(pattern.replace("plain", "a [b]*")).find().checkpoints
    variables, counter = read(checkpoint.path)
    assert_same(variables, {"params": PARAMS})
    assert counter == (None if form in ("StandardCheckpointer", "safetensors", "npz") else 7)


def test_arrays_that_were_sharded_over_four_devices_are_read_on_one(tmp_path):
    script = """if True:
        import sys, jax, numpy as np, orbax.checkpoint as ocp
        sharding = jax.NamedSharding(jax.make_mesh((4,), ("x",)), jax.P("x"))
        kernel = jax.device_put(np.arange(24, dtype="f").reshape(8, 3), sharding)
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(sys.argv[1], {"kernel": kernel})
    """
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "0"], env=env, check=True)
    saved = {"params": {"kernel": np.arange(24).reshape(8, 3)}}
    assert_same(read(tmp_path / "0", saved)[0], saved)


def test_an_nnx_state_comes_with_its_statistics_and_without_its_random_keys(tmp_path):
    class Net(nnx.Module):
        def __init__(self, width, rngs):
            self.layers = nnx.List([nnx.Linear(3, width, rngs=rngs)])
            self.norm, self.drop = nnx.BatchNorm(width, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.drop(self.norm(self.layers[0](x)))

    net, x = Net(4, nnx.Rngs(0)), np.ones((2, 3), "f")
    net.norm.mean[...] = np.arange(4, dtype="f")
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "0", nnx.state(net))
    module = UserModule(Net).network(4, 4, 1.0)
    params, statistics = jax.eval_shape(lambda: forward.init(module, jax.random.key(0), x))
    variables = read(tmp_path / "0", {"params": params, **statistics})[0]
    assert_same(variables["params"]["layers/0/kernel"], net.layers[0].kernel[...])
    assert_same(variables["batch_stats"]["norm/mean"], np.arange(4))


def test_bfloat16_keeps_its_values(tmp_path):
    rounded = jax.tree.map(lambda array: array.astype(jnp.bfloat16), PARAMS)
    flat = traverse_util.flatten_dict(rounded, sep="/")
    np.savez(tmp_path / "a.npz", **flat)
    safetensors.flax.save_file(dict(flat), tmp_path / "b")
    (tmp_path / "c").write_bytes(serialization.to_bytes(rounded))
    for path in tmp_path.iterdir():
        assert_same(read(path)[0]["params"], rounded)


def test_statistics_are_taken_from_beside_the_chosen_parameters():
    other = jax.tree.map(lambda array: array + 1, STATISTICS)
    tree = {"a": {"params": layers(1), "batch_stats": other}}
    tree |= {"b": {"params": PARAMS, "batch_stats": STATISTICS}}
    assert_same(find(tree, "b", batch_stats=STATISTICS), tree["b"])
    assert_same(find(tree, "a/params", batch_stats=STATISTICS), tree["a"])
    with pytest.raises(UserError, match="batch_stats/BatchNorm_0/mean is missing in the checkp"):
        find({"params": PARAMS}, batch_stats=STATISTICS)


def test_item_chooses_between_two_sets_of_parameters():
    tree = {"params": PARAMS, "ema": {"params": layers(1)}}
    assert_same(find(tree, "params")["params"], PARAMS)
    assert_same(find(tree, "ema")["params"], layers(1))
    for item, cause in ((None, "more than once: under ema/params and params"), ("x", "item='x'")):
        with pytest.raises(UserError, match=cause):
            find(tree, item)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (layers(width=5), r"Dense_0/bias has the shape \(5,\) in the checkpoint, .* \(4,\) in the"),
        (layers(names=["Dense_0"]), r"value/bias is missing in the checkpoint, .* \(4,\)"),
        (layers(names=[*PARAMS, "more"]), r"more/bias has the shape \(4,\) .* is missing in the m"),
        (layers(names=["fc"]), r"none of the module's tensors, .* It holds fc/bias \(4,\)"),
    ],
)
def test_a_tree_that_does_not_fit_names_the_file_the_tensor_and_both_shapes(saved, cause):
    with pytest.raises(UserError, match=f"FILE does not fit the module: .*{cause}"):
        find(saved)


def test_pickles_are_refused_and_never_run(tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Marks()))
    np.savez(tmp_path / "b.npz", params={"marks": Marks()}, step=3)
    with zipfile.ZipFile(tmp_path / "c.pt", "w") as archive:
        archive.writestr("c/data.pkl", pickle.dumps(Marks()))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(UserError, match=f"{path.name}.* never unpickled"):
            read(path)
    assert not (tmp_path / "unpickled").exists()
