"""Fits data of token ids to a run's network, and refuses a run on tokens that cannot work."""

import dataclasses
import logging
import math

from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.preparing.token_inputs import TakesTokens
from ntk_vs_finite.data.tokens import ids
from ntk_vs_finite.data.tokens.next_token import WHOLE_PREDICTIONS
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.models import token_checks
from ntk_vs_finite.training.model_choice import model_from_config
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

MAX_OUTPUT_BYTES = 8e9  # The most memory that the stored outputs of a text may take in analysis.


def detector(settings: config.Settings, rules: config.Rules) -> TakesTokens | None:
    """Returns a function that says whether the run's network would take its inputs as token ids.

    The result is None if the network cannot take them, or its code has not been given.
    """
    # The sizes only have to be valid, since the network is traced and never run.
    model = model_from_config(settings, rules, outputs=1, vocabulary_size=2)
    if not (rules.inferred_tokens and model.accepts_token_ids) or model.missing_code():
        return None
    width = settings.finite.widths[0] if settings.finite.widths else settings.model.base_width

    def takes_tokens(shape: tuple[int, ...]) -> bool:
        with blaming(f"model.module(width={width})"):
            network = model.unscaled_network(width, 1, math.nan)
        return token_checks.uses_inputs_as_indices(network, shape)

    return takes_tokens


def with_module_vocabulary(setup: TrainingSetup, data: Dataset) -> Dataset:
    """Returns next-token data with as many tokens as the module has outputs for, if that is more.

    A module is often built for a whole tokeniser, or for a round number of tokens, and a text need
    not use them all.

    Raises:
      UserError: If the module's outputs have the wrong shape, or are too many to measure.
    """
    if not (data.context and setup.model.accepts_token_ids) or setup.model.missing_code():
        return data
    width, used = setup.trial_width, len(data.vocabulary)
    with blaming(f"model.module(width={width}) on token ids"):
        network = setup.model.unscaled_network(width, used, math.nan)
        size = token_checks.predicted_vocabulary(network, data.train.x)
    if size <= used:
        return data
    ids.check_predictable(size, "model.module")
    note = (
        f"model.module predicts {size:,} tokens, and {data.name} has only the first {used:,}. The "
        "others are never a target."
    )
    log.warning(note)
    return dataclasses.replace(data.with_vocabulary_size(size), notes=(*data.notes, note))


def reread_corpus(settings: config.DataSettings, data: Dataset) -> Dataset | None:
    """Reads the source again if `data` is a folder's copy that lacks its long training text.

    Raises:
      UserError: If the text was given as arrays, or can no longer be read.
    """
    if data.corpus is None or data.corpus.sequences is not None:
        return None
    try:
        return data_lib.load(settings)
    except UserError as error:
        cause = "Pass it again as train." if settings.name == "arrays" else str(error)
        raise UserError(
            f"Training needs the whole text, and a run's folder holds only a sample. {cause} "
            "--mode=analyze needs no text."
        ) from None


def check(setup: TrainingSetup, data: Dataset) -> None:
    """Raises UserError if the inputs are token ids that the run cannot train on, or measure."""
    if data.vocabulary and not setup.model.accepts_token_ids:
        raise UserError(
            f"The inputs of {data.name} are token ids, and the built-in layers have no embedding. "
            "Use model.kind=transformer, or your own model.module."
        )
    finite = setup.finite
    if not (data.context and finite.widths):
        return
    if data.corpus and not setup.recipe.batch_size:
        raise UserError(
            f"{data.name} has {data.corpus.size:,} training sequences, which is too many for every "
            "update to take them all. Set finite.batch_size, or set data.train_size to at most "
            f"{max(2, WHOLE_PREDICTIONS // data.context)}."
        )
    times = 1 + len(setup.eval_times)
    predictions, size = data.train.y.size + data.test.y.size, len(data.vocabulary)
    needed = 8 * len(finite.widths) * finite.members * times * predictions * size
    if needed > MAX_OUTPUT_BYTES:
        raise UserError(
            f"A vocabulary of {size:,} tokens is too large to measure in this run. The outputs of "
            f"all networks at {predictions:,} positions and {times} times would take "
            f"{needed / 1e9:,.0f} GB, and the limit is {MAX_OUTPUT_BYTES / 1e9:g} GB. Use fewer "
            "finite.members or finite.steps, a lower data.test_size, or a smaller vocabulary."
        )
