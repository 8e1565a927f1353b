"""`from_checkpoints`, which makes a run of the checkpoints that a user's own loop has saved."""

import os
from collections.abc import Mapping

from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.importing.checkpoints import importer
from ntk_vs_finite.importing.checkpoints.loader import Predict
from ntk_vs_finite.importing.checkpoints.request import Request
from ntk_vs_finite.importing.description import RateFactor
from ntk_vs_finite.results import Run
from ntk_vs_finite.store.folder import Folder


def from_checkpoints(
    config: ConfigDict | Mapping[str, object],
    workdir: str | os.PathLike,
    checkpoints: str | os.PathLike,
    *,
    train: Pair | None = None,
    test: Pair | None = None,
    item: str | None = None,
    predict: Predict | None = None,
    batches: ArrayLike | None = None,
    rate_factor: RateFactor | None = None,
) -> Run:
    """Measures the checkpoints of networks that you trained, and compares them with their limit.

    It reads Orbax folders, Flax's msgpack, and flat `.safetensors` and `.npz` files, one at a time,
    and never changes them. The same call again reads only what is new or has changed, so it can
    follow a job that is still training. A damaged or unfinished checkpoint is skipped, and named in
    the run's notes.

    Args:
      config: Describes your network, as `model.module`, and your training: the objective, the
        optimiser and `finite.learning_rate`. Its widths, members and steps are not used.
      workdir: The folder for the results: a local path or `gs://BUCKET/FOLDER`.
      checkpoints: The path of the checkpoints, with `{width}`, `{step}` and optionally `{member}`
        where those numbers stand, as in `ckpt/w{width}/seed{member}/{step}`. A step is a number of
        updates, and a member is one of several networks of the same width.
      train: The training set `(x, y)`, as your networks saw it. Without it the data is that of the
        config's source. Nothing is scaled, unless that source is read with `data.standardize=True`.
      test: The same for the test set.
      item: Where the parameters are in a checkpoint that holds them more than once, such as
        `params` or `ema_params`.
      predict: For any other framework, a function that replaces the module.
        `predict(path, width, x)` loads one checkpoint and returns its outputs on `x`, which is the
        inputs of `train` or of `test`. It may return a pair: the outputs, and a list of the hidden
        layers' activations.
      batches: The rows of `train` that each update took in every network, `(steps, batch size)`.
      rate_factor: What your loop multiplied `finite.learning_rate` by, as a function of the width.

    Returns:
      The run, from which to read the results.

    Raises:
      UserError: If no checkpoint can be read, if one does not fit the module, or if the folder was
        begun with another config or other checkpoints.
    """
    request = Request(checkpoints, train, test, item, predict, batches, rate_factor)
    return importer.execute(config_lib.parse(config), Folder.at(workdir), request)[0]
