"""Parses the command line with absl, and writes its help.

Every config key is a flag too, as `--config.KEY=VALUE`, and can be swept with `--sweep.KEY=A,B`.
"""

import ast
import dataclasses
import pathlib
import textwrap
from collections.abc import Callable, Iterable, Sequence

from absl import flags

from ntk_vs_finite import config, configs
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError

_READ_OPTION = "config.data.read_options."
_LISTS = {key for key, field in config.KEYS.items() if isinstance(field.default, tuple)}
_LISTS = (_LISTS | {"model.weight_variances"}) - {"data.read_options"}


@dataclasses.dataclass(frozen=True)
class Command:
    """The flags that are not config keys, each under its own name. `usage` describes them.

    Attributes:
      sweep: For each swept key, the text of every `--sweep.KEY` flag, in the order given.
    """

    config: str | None
    workdir: str | None
    mode: str
    checkpoints: str | None
    item: str | None
    coordinator: str | None
    num_processes: int | None
    process_id: int | None
    distributed: bool
    help: bool
    helpfull: bool
    version: bool
    sweep: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    @property
    def joins_job(self) -> bool:
        """Whether any flag asks for this process to join a `jax.distributed` job."""
        job_flags = (self.coordinator, self.num_processes, self.process_id)
        return self.distributed or job_flags != (None, None, None)


class _Parser(flags.ArgumentParser):
    def __init__(self, read: Callable[[str], object]) -> None:
        self._read = read

    def parse(self, argument: str) -> object:
        return self._read(argument)


class _ListFlag(flags.Flag):
    """A flag whose values are joined into one tuple if it is given several times."""

    def parse(self, argument: str) -> None:
        self.value = (*(self.value or ()), *(self.parser.parse(argument) or ()))
        self.present += 1


def parse(argv: Sequence[str]) -> tuple[Command, dict[str, object]]:
    """Parses a command line, whose first item is the program's name.

    Returns:
      The command's own flags, and the values of the `--config.KEY` flags by dotted key. Those
        values are not checked yet: `config.parse` does that.

    Raises:
      UserError: For an unknown flag or key, or a flag with a malformed value.
    """
    flag_values = flags.FlagValues()
    _define_command(flag_values)
    _define_keys(flag_values)
    try:
        arguments = flag_values.read_flags_from_files(argv[1:])
        _define_read_options(flag_values, arguments)
        swept = _define_sweep(flag_values, arguments)
        _, *rest = flag_values(list(argv))
    except flags.UnrecognizedFlagError as error:
        if error.flagname.startswith("config."):
            raise config.unknown_key(error.flagname.removeprefix("config.")) from None
        rest = [f"--{error.flagname}"]
    except flags.Error as error:
        raise UserError(f"{error}. --help lists the flags.") from None
    if rest:
        raise UserError(f"{rest[0]} is not a flag of this program. --help lists them.")
    command_flags = {
        f.name: getattr(flag_values, f.name)
        for f in dataclasses.fields(Command)
        if f.name in flag_values
    }
    command = Command(
        **command_flags, sweep={key: getattr(flag_values, f"sweep.{key}") for key in swept}
    )
    keys = [
        name for name in flag_values if name.startswith("config.") and flag_values[name].present
    ]
    return command, {name.removeprefix("config."): flag_values[name].value for name in keys}


def _define_command(flag_values: flags.FlagValues) -> None:
    for name in ("config", "workdir", "checkpoints", "item", "coordinator"):
        flags.DEFINE_string(name, None, "See --help.", flag_values=flag_values)
    for name in ("num_processes", "process_id"):
        flags.DEFINE_integer(name, None, "See --help.", lower_bound=0, flag_values=flag_values)
    for name, short in (
        ("distributed", None),
        ("help", "h"),
        ("helpfull", None),
        ("version", None),
    ):
        flags.DEFINE_bool(name, False, "See --help.", short_name=short, flag_values=flag_values)
    modes = (*config.MODES, config.IMPORT_MODE)
    flags.DEFINE_enum("mode", "all", modes, "See --help.", flag_values=flag_values)


def _define_keys(flag_values: flags.FlagValues) -> None:
    """Defines a flag for each config key. Values stay text, but lists are split to be joined."""
    for key, field in config.KEYS.items():
        name, doc = f"config.{key}", field.metadata["doc"]
        if field.type in (bool, bool | None):
            flags.DEFINE_bool(name, None, doc, flag_values=flag_values)
        elif key in _LISTS:
            split = values.names if key.startswith("data.") else values.listed
            flags.DEFINE_flag(_ListFlag(_Parser(split), None, name, None, doc), flag_values)
        else:
            flags.DEFINE_string(name, None, doc, flag_values=flag_values)


def _define_read_options(flag_values: flags.FlagValues, arguments: Iterable[str]) -> None:
    """Defines a flag for each of pandas' options that is named, since we have no list of them."""
    for argument in arguments:
        name = argument.partition("=")[0].removeprefix("--")
        if name.startswith(_READ_OPTION) and name not in flag_values:
            flags.DEFINE(_Parser(values.literal), name, None, "For pandas.", flag_values)


def _define_sweep(flag_values: flags.FlagValues, arguments: Iterable[str]) -> list[str]:
    """Defines a flag for each `--sweep.KEY` among the arguments, and returns those keys."""
    names = (
        argument.partition("=")[0].lstrip("-") for argument in arguments if argument[:1] == "-"
    )
    swept = dict.fromkeys(
        name.removeprefix("sweep.") for name in names if name.startswith("sweep.")
    )
    for key in swept:
        if key not in config.KEYS:
            raise config.unknown_key(key)
        flag = _ListFlag(_Parser(lambda text: (text,)), None, f"sweep.{key}", None, "See --help.")
        flags.DEFINE_flag(flag, flag_values)
    return list(swept)


def usage() -> str:
    """Returns the text of `--help`.

    Each config's description is read from its source, since running the file may import JAX.
    """
    folder = pathlib.Path(configs.__file__).parent
    lines = []
    for name in configs.NAMES:
        source = (folder / f"{name}.py").read_text(encoding="utf-8")
        lines.append(f"  {name:<16} {ast.get_docstring(ast.parse(source))}")
    return _USAGE.format(configs="\n".join(lines))


def keys() -> str:
    """Returns what `--helpfull` adds: every config key with its default and its description."""
    lines = []
    for name, field in config.KEYS.items():
        lines.append(f"--config.{name}={field.default}")
        lines.append(textwrap.indent(textwrap.fill(field.metadata["doc"], 96), "    "))
    return "\n".join(lines)


_USAGE = """\
Compare ensembles of finite networks with the infinite ensemble of infinitely wide ones.

  ntk-vs-finite --config=gaussian --workdir=runs/a --config.finite.widths=64,256,1024

  --config=NAME[:VARIANT]  One of the configs below, or the path of your own.
  --config.KEY=VALUE       Overrides a key. --helpfull lists the keys.
  --sweep.KEY=A,B,C        One run for each value, or each combination, inside the folder.
                           A key that is a list takes lists: --sweep.taus='(0.1,1),(1,10)'.
  --workdir=FOLDER         The run's folder; runs/NAME if unset. The same command resumes.
  --mode=all               Or forecast, train, analyze or report. The last two need no --config.
  --mode=import --checkpoints='ckpt/w{{width}}/seed{{member}}/{{step}}'    Reads your networks.
  --item=NAME              Which parameters to import, if a checkpoint has several sets.
  --coordinator=HOST:PORT --num_processes=N --process_id=I    Join a jax.distributed job.
  --distributed            Let JAX find the job itself, on a TPU pod or under Slurm.
  --version                Prints the version, and the commit if it is known.

Configs:
{configs}"""
