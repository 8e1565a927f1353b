"""Flags, configs and the messages for a user's mistakes."""

import json
import logging
import math
import re
import shlex
import subprocess
import sys
from unittest import mock

import pytest
from support import (
    ROOT,
    SMALL,
    assert_same_table,
    contents,
    finish,
    flags,
    run,
    start,
    without_figures,
)

import ntk_vs_finite
from ntk_vs_finite import cli, config, configs
from ntk_vs_finite.cli import launching
from ntk_vs_finite.limits import GradientFlow
from ntk_vs_finite.plan import Plan


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and gives what it printed."""
    log = logging.getLogger("ntk_vs_finite")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, [] if name == "handlers" else getattr(log, name))

    def call(*arguments, fails=False):
        if not fails:
            cli.main(["launch.py", *arguments])
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as ended:
            cli.main(["launch.py", *arguments])
        assert ended.value.code == 1
        return capsys.readouterr().err

    return call


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return run(SMALL, tmp_path_factory.mktemp("run")).workdir


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("--config=absent.py", "There is no config absent.py"),
        ("--config=gaussian:papre", "no variant papre. It has paper"),
        ("--config.finite.width=3", "no config key finite.width. Did you mean finite.widths?"),
        ("--config.finite.optimizer=lion", "finite.optimizer: 'lion' is not one of sgd"),
        ("--config.finite.widths=0", "finite.widths: 0 is too small"),
        ("--config.finite.members=2", "finite.members: 2 is too small. It must be at least 3"),
        ("--config.taus=-1", "taus: -1 is negative"),
        ("--config.taus=(1,nan)", "taus: nan is not a finite number"),
        ("--config.seed=1", "seed was 0 and is now 1"),
        ("--config.data.path=mine.csv", "data.path"),
        ("--mode=plot", "value should be one of"),
        ("--wordir=a", "--wordir is not a flag"),
        ("stray", "stray is not a flag"),
        ("--workdir=gcs://bucket/a", "neither a local folder nor a bucket"),
        ("--process_id=1", "go together"),
    ],
)
def test_a_mistake_is_a_line_or_two_and_loses_nothing(command, folder, mistake, message):
    before = contents(folder)
    error = command(*flags(SMALL, folder), mistake, fails=True)
    assert message in error
    assert error.count("\n") <= 2
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=from_file", "--config.data.path=absent.csv"], "absent.csv"),
        (["--config=from_file"], "data.path"),
        (["--config=gaussian", "--config.finite.learning_rate=10"], "largest stable rate is 0."),
        (["--config=gaussian", "--config.model.kind=cnn"], "A convolution needs images"),
        (["--config=gaussian", "--config.finite.objective=cross_entropy"], "needs classes"),
        (["--config=rotations", "--config.finite.widths=()"], "this run has none"),
        (["--config=gaussian", "--config.model.activation=swish"], "'swish' is not one of relu"),
        (["--config=gaussian", "--config.finite.widths=((4,4,4),)"], "gives 3 widths, but the"),
        (["--mode=analyze"], "holds no run"),
    ],
)
def test_a_run_that_cannot_start_writes_nothing(command, tmp_path, arguments, message):
    error = command(*arguments, f"--workdir={tmp_path / 'run'}", fails=True)
    assert message in error
    assert error.count("\n") <= 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (["64"], "finite.widths", (64,)),
        (["128,64"], "finite.widths", (64, 128)),
        (["(64,128)", "32"], "finite.widths", (32, 64, 128)),
        (["()"], "finite.widths", ()),
        (["((11,6),(7,6))"], "finite.widths", ((7, 6), (11, 6))),
        (["(1,inf)"], "taus", (1, math.inf)),
        (["0.5,1e999"], "taus", (0.5, math.inf)),
        (["mass (kg),b"], "data.target", ("mass (kg)", "b")),
        (["{'sep': ';'}"], "data.read_options", (("sep", ";"),)),
        (["False"], "data.standardize", False),
    ],
)
def test_flag_values(arguments, key, expected):
    _, overrides = cli.flags.parse(["launch.py", *(f"--config.{key}={a}" for a in arguments)])
    assert {name: v for name, v, _ in config.walk(config.parse({}, overrides))}[key] == expected


def test_an_option_for_pandas_is_a_flag_that_adds_to_the_others():
    options = "--config.data.read_options"
    _, overrides = cli.flags.parse(["", f"{options}.skiprows=2", f"{options}={{'sep': ';'}}"])
    assert dict(config.parse({}, overrides).data.read_options) == {"sep": ";", "skiprows": 2}


def test_a_config_file_registers_its_activation_before_the_folder_is_read(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp, ntk_vs_finite as n\n"
        "n.ACTIVATIONS['abs'] = n.Nonlinearity(jnp.abs, lambda stax: stax.Abs())\n"
        "def get_config():\n"
        "    return {'model': {'activation': 'abs'}, 'finite': {'widths': ()},\n"
        "            'data': {'train_size': 8, 'test_size': 8}, 'taus': (1,)}\n"
    )
    arguments = f"--config={tmp_path / 'mine.py'}", f"--workdir={tmp_path / 'run'}"
    for mode in ("train", "analyze"):
        with mock.patch.dict(ntk_vs_finite.ACTIVATIONS), without_figures():  # As in a new process.
            command(*arguments, f"--mode={mode}")
    assert (tmp_path / "run" / "report.html").exists()


def test_a_whole_run_compiled_as_for_users_gives_the_same_table(tmp_path, monkeypatch):
    """Every other test compiles without XLA's optimisations, which `conftest.py` turns off."""
    keys = SMALL | {"finite.members": 8}  # With four, the error of `i_zd_upper` magnifies rounding.
    theirs = run(keys, tmp_path / "unoptimised").results
    for name in ("XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    output = finish(start(*flags(keys, tmp_path / "run")))
    assert f"Report: {tmp_path}/run/report.html" in output
    assert list(tmp_path.glob("run/figures/*.png"))
    assert list(tmp_path.glob("ntk-vs-finite/*"))  # The command's own compilation cache.
    ours = ntk_vs_finite.load(tmp_path / "run").results
    assert len(ours) == len(theirs)
    # The limit's Gibbs information is a Monte Carlo estimate, so it agrees only within its error.
    sampled = ours.quantity.str.startswith("gibbs") & (ours.ensemble != "trained")
    assert_same_table(ours[~sampled], theirs[~sampled], 1e-4)
    allowed = 1e-5 + 4 * ours.stderr.fillna(0)
    assert ((ours.value - theirs.value).abs() <= allowed)[sampled].all()


def test_a_missing_platform_is_named_before_the_imports_of_training(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    output = finish(start(*flags(SMALL, tmp_path), platform="cuda"), 1)
    imported = set(re.findall(r"^import time:.* (\S+)$", output, re.MULTILINE))
    assert "ntk_vs_finite.experiment" in imported
    assert not imported & {"orbax", "tensorboardX", "flax.nnx"}
    assert re.search("Error: JAX.*cuda", output)
    assert "Traceback" not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("processes", "backend", "cached"), [(1, "gpu", True), (2, "gpu", False), (2, "tpu", True)]
)
def test_gpus_of_several_processes_get_no_cache_unasked(monkeypatch, processes, backend, cached):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr("jax.process_count", lambda: processes)
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    monkeypatch.setattr("ntk_vs_finite.runtime.job.check_devices", lambda: None)
    with mock.patch("jax.config.update") as update:
        launching.start_jax(cli.flags.parse([""])[0])
    assert ("jax_compilation_cache_dir" in [c.args[0] for c in update.mock_calls]) == cached


def test_the_modes_from_a_relative_folder(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--mode=analyze" in command(*flags(SMALL, "a"), "--mode=train")
    assert "Run --mode=analyze" in command("--workdir=a", "--mode=report", fails=True)
    with without_figures():
        closing = command("--workdir=a", "--mode=analyze")
    assert re.search(r"At τ = 1 +width 16 +limit +gap.*\nOutput distance +0\.\d+ ± ", closing)
    header = json.loads((tmp_path / "a" / "config.json").read_text())
    assert shlex.split(header["command"]) == ["ntk-vs-finite", *flags(SMALL, "a"), "--mode=train"]
    assert header["versions"]["ntk-vs-finite"] == ntk_vs_finite.__version__
    assert f"ntk-vs-finite {ntk_vs_finite.__version__}" in command("--version")
    assert closing.endswith(f"Report: {tmp_path}/a/report.html\n")


@pytest.mark.parametrize("name", configs.NAMES)
def test_every_config_and_variant_holds_every_key(name):
    line = next(line for line in cli.flags.usage().splitlines() if line.startswith(f"  {name} "))
    for variant in ["", *re.findall(r"\w+", line.partition("Variants:")[2])]:
        editable = ntk_vs_finite.get_config(f"{ROOT}/configs/{name}.py:{variant}")
        parsed = config.parse(editable)
        assert set(editable.finite) == set(config.to_dict(parsed.finite))
        if variant == "paper" and Plan.from_config(parsed, config.Rules()).limits.includes(
            GradientFlow
        ):
            assert (parsed.taus[0], parsed.taus[-1], parsed.finite.widths) == (1e-2, 1e10, ())
            assert parsed.data.train_size == parsed.data.test_size == 1000


def test_help_fits_a_screen_and_needs_no_heavy_library():
    heavy = "{'jax', 'pandas', 'matplotlib', 'tensorflow_datasets'} & set(sys.modules)"
    script = f"import sys, ntk_vs_finite.cli as c; c.main(['', '--help']); assert not {heavy}"
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert all(f"  {name} " in shown for name in configs.NAMES)
    assert len(shown.splitlines()) <= 24
    assert max(map(len, shown.splitlines())) <= 110


def test_the_manual_lists_the_keys_as_the_code_has_them():
    table = "".join(
        f"| `{name}` | `{field.default}` | {field.metadata['doc']} |\n"
        for name, field in config.KEYS.items()
    )
    assert f"|---|\n{table}\n" in (ROOT / "docs/reference/config.md").read_text(), f"Use:\n{table}"
