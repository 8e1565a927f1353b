"""The package's version, and the commit that it was installed from."""

import functools
import importlib.metadata
import json
import pathlib
import shutil
import subprocess

NAME = "ntk-vs-finite"
__version__ = "0.1.0"

_ROOT = pathlib.Path(__file__).parents[1]


@functools.cache
def commit() -> str | None:
    """Returns the hash of the commit that this code comes from, or None if that is not known.

    It is known in a Git checkout, where `-dirty` is added if a tracked file has been edited, and
    after `pip install git+URL`.
    """
    if (_ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        result = subprocess.run(describe, cwd=_ROOT, capture_output=True, text=True, check=False)
        return result.stdout.strip() or None
    for installed in importlib.metadata.distributions(name=NAME, path=[str(_ROOT)]):
        source = json.loads(installed.read_text("direct_url.json") or "{}")
        return source.get("vcs_info", {}).get("commit_id")
    return None


def describe(version: str, commit_hash: str | None) -> str:
    """Returns the words that cite a release, such as `ntk-vs-finite 0.1.0, commit 6af06b6…`."""
    return f"{NAME} {version}" + (f", commit {commit_hash}" if commit_hash else "")
