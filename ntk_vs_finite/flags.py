"""The command line as absl flags, and its help. Config keys are flags too: `--config.KEY=VALUE`."""

import ast
import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from ntk_vs_finite import config, configs, experiment, values
from ntk_vs_finite.errors import UserError

_READ_OPTION = "--config.data.read_options."


def parse(argv: Sequence[str]) -> tuple[flags.FlagValues, dict[str, Any]]:
    """The flags, and the overrides by dotted key."""
    given = _define()
    try:
        rest = given(list(argv), known_only=True)[1:]
    except flags.Error as error:
        raise UserError(f"{error}. --help lists the flags.") from None

    overrides: dict[str, Any] = {}
    for name, field in config.KEYS.items():
        if (flag := given[f"config.{name}"]).present:
            adds_up = isinstance(field.default, tuple) and name != "data.read_options"
            overrides[name] = _joined(name, flag.value) if adds_up else flag.value
    if "data.read_options" in overrides:
        overrides["data.read_options"] = overrides["data.read_options"][-1]
    for argument in rest:
        name, _, value = argument.partition("=")
        if name.startswith(_READ_OPTION):  # Only pandas knows these keys.
            overrides[name.removeprefix("--config.")] = values.literal(value)
        elif name.startswith("--config."):
            raise config.unknown_key(name.removeprefix("--config."))
        else:
            raise UserError(f"{name} is not a flag of this program. --help lists them.")
    return given, overrides


def _joined(name: str, texts: Any) -> tuple[Any, ...]:
    """A list flag that is given twice adds up."""
    read = values.names if name.startswith("data.") else values.listed
    return tuple(item for text in texts for item in read(text))


def _define() -> flags.FlagValues:
    given = flags.FlagValues()
    for name in ("config", "workdir", "coordinator"):
        flags.DEFINE_string(name, None, "See --help.", flag_values=given)
    for name in ("num_processes", "process_id"):
        flags.DEFINE_integer(name, None, "See --help.", lower_bound=0, flag_values=given)
    for name, short in (("distributed", None), ("help", "h"), ("helpfull", None)):
        flags.DEFINE_bool(name, False, "See --help.", short_name=short, flag_values=given)
    flags.DEFINE_enum("mode", "all", experiment.MODES, "See --help.", flag_values=given)

    for name, field in config.KEYS.items():
        define: Any = (
            flags.DEFINE_multi_string if isinstance(field.default, tuple) else flags.DEFINE_string
        )
        if field.type in (bool, bool | None):
            define = flags.DEFINE_bool
        define(f"config.{name}", None, field.metadata["doc"], flag_values=given)
    return given


def usage() -> str:
    folder = inspect.getfile(configs).removesuffix("__init__.py")
    lines = []
    for name in configs.NAMES:
        with open(f"{folder}{name}.py", encoding="utf-8") as file:
            lines.append(f"  {name:<14} {ast.get_docstring(ast.parse(file.read()))}")
    return _USAGE.format(configs="\n".join(lines))


def keys() -> str:
    return "\n".join(
        f"--config.{name}={field.default}\n{textwrap.fill(field.metadata['doc'], 100, **_INDENT)}"
        for name, field in config.KEYS.items()
    )


_INDENT: dict[str, Any] = {"initial_indent": "    ", "subsequent_indent": "    "}
_USAGE = """\
Compare ensembles of finite networks with the infinite ensemble of infinitely wide ones.

  ntk-vs-finite --config=gaussian --workdir=runs/a --config.finite.widths=64,256,1024

  --config=NAME[:VARIANT]  One of the configs below, or the path of your own.
  --config.KEY=VALUE       Overrides a key. --helpfull lists the keys.
  --workdir=FOLDER         The run's folder; runs/NAME if unset. The same command resumes.
  --mode=all               Or train, analyze or report. The last two need no --config.
  --coordinator=HOST:PORT --num_processes=N --process_id=I    Join a jax.distributed job.
  --distributed            Let JAX find the job itself, on a TPU pod or under Slurm.

Configs:
{configs}"""
