"""Makes the data of next-token prediction: sequences of tokens, each with the tokens that follow.

A stream of tokens is cut into consecutive sequences of `data.context` inputs. The target at each
position is the next token. The test sequences come from the end of the stream, and share no token
with the training sequences.

Networks are measured on only a sample of the sequences, so that measuring takes the same time and
space for any length of text. Training still draws its batches from all of them, the `Corpus`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk
from ntk_vs_finite.data.dataset import Corpus, Dataset, Sequences, Split
from ntk_vs_finite.data.messages import TABLE_KEYS, check_unset
from ntk_vs_finite.data.preparing.sampling import seeded_rng
from ntk_vs_finite.data.tokens import ids, reading
from ntk_vs_finite.errors import UserError, blaming

TEXT = "text"  # The `data.name` of a text, which is the built-in one unless there is a `data.path`.
DEFAULT_CONTEXT = 32
SAMPLE_PREDICTIONS = 1024  # By default, each split is measured on about this many positions.
# A training set of up to this many positions is measured whole, and so can have twins.
WHOLE_PREDICTIONS = 2048
_LEAST_SEQUENCES = 2  # In each split.


def load(
    settings: DataSettings, train: Any = None, test: Any = None, whole: bool = False
) -> Dataset:
    """Reads a text or its token ids, and cuts it into training and test sequences.

    Args:
      settings: The `data` section of the config.
      train: Data in memory, in place of the config's source. It is a one-dimensional array of
        token ids, or a pair `(x, y)` of `(sequences, positions)` inputs and their next tokens.
      test: The test data, of the same kind. Without it, the last fifth of `train` is held out.
      whole: Whether to measure every sequence, however many there are.

    Raises:
      UserError: If the source cannot be read or is too short, or a setting does not apply to it.
    """
    keys = (*TABLE_KEYS, "image_shape", "standardize", "random_labels")
    check_unset(settings, keys, "data.task=next_token reads nothing but a stream of tokens")
    if settings.tokens is False:
        raise UserError("data.task=next_token takes token ids as its inputs. Unset data.tokens.")
    given = {"the training data": train} | ({} if test is None else {"the test data": test})
    if isinstance(train, tuple) or (isinstance(train, list) and len(train) == 2):
        splits = [_checked_pair(pair, source) for source, pair in given.items()]
        tokens = reading.from_ids("arrays", [array for split in splits for array in split])
        splits = _hold_out_sequences(splits, settings.context)
    else:
        tokens = read(settings) if train is None else _from_memory(given)
        splits = _cut(tokens, settings.context or DEFAULT_CONTEXT)
    ids.check_predictable(len(tokens.vocabulary), tokens.name)
    if splits[0].y.min() == splits[0].y.max():
        raise UserError(f"{tokens.name} only repeats one token, so there is nothing to learn.")
    return _dataset(tokens, splits, settings, whole)


def read(settings: DataSettings) -> reading.TokenStreams:
    """Reads the config's source as one stream of tokens, or as two if it has a test text."""
    if settings.name not in (TEXT, "file"):
        raise UserError(
            f"data.task=next_token needs a text, and data.name is {settings.name}. Set "
            f"data.name={TEXT}, and data.path to your file."
        )
    if settings.path is None:
        check_unset(settings, ("test_path",), "data.path is not")
        if settings.name == "file":
            raise UserError("data.name=file needs data.path: a text, or an .npy or .npz of ids.")
        return reading.python_reference()
    named = {"data.path": settings.path, "data.test_path": settings.test_path}
    return reading.from_files([disk.existing_path(v, key) for key, v in named.items() if v])


def _from_memory(given: dict[str, Any]) -> reading.TokenStreams:
    with blaming("Reading the token ids"):
        streams = [reading.checked_stream(np.asarray(x), source) for source, x in given.items()]
    return reading.from_ids("arrays", streams)


def _checked_pair(pair: Any, source: str) -> Sequences:
    with blaming(f"Reading {source} as a pair (x, y)"):
        x, y = map(np.asarray, pair)
    if x.ndim != 2 or x.shape != y.shape or not x.size:
        raise UserError(
            f"In {source}, x has shape {x.shape} and y has {y.shape}. For data.task=next_token "
            "both must be (sequences, positions), with the token that follows each input in y."
        )
    if np.array_equal(x, y):
        raise UserError(
            f"In {source}, y equals x, so each position would see its own target. y must hold the "
            "token that follows: pass (ids[:, :-1], ids[:, 1:])."
        )
    return Sequences(ids.checked_ids(x, f"x in {source}"), ids.checked_ids(y, f"y in {source}"))


def _hold_out_sequences(splits: list[Sequences], context: int | None) -> list[Sequences]:
    """Returns the training and the test sequences, from one set or two that a user has cut."""
    lengths = {split.x.shape[1] for split in splits} | ({context} if context else set())
    if len(lengths) > 1:
        raise UserError(
            f"The sequences have the lengths {sorted(lengths)}, counting data.context if that is "
            "set. They must all be equally long."
        )
    if len(splits) == 1:
        raise UserError(
            "Sequences that you have cut may overlap, so none can be held out safely. Pass "
            "test=(x, y) too, or pass the uncut token ids as train."
        )
    if min(len(split.x) for split in splits) < _LEAST_SEQUENCES:
        raise UserError("The training data and the test data need two sequences each.")
    return splits


def _cut(tokens: reading.TokenStreams, context: int) -> list[Sequences]:
    """Returns the training and the test sequences. They are views, which take no memory."""
    streams, least = tokens.streams, _LEAST_SEQUENCES * context + 1
    lengths = " and ".join(f"{len(stream):,}" for stream in streams)
    if len(streams) == 1:
        test_length = max(len(streams[0]) // 5, least)
        streams = streams[0][:-test_length], streams[0][-test_length:]
    if min(map(len, streams)) < least:
        raise UserError(
            f"{tokens.name} is too short for data.context={context}: it has {lengths} tokens, and "
            f"the training text and the test text need {least:,} each, for two sequences. Give a "
            "longer text, or lower data.context."
        )

    def sequences(stream: np.ndarray) -> Sequences:
        used = (len(stream) - 1) // context * context
        return Sequences(*(stream[i : i + used].reshape(-1, context) for i in (0, 1)))

    return [sequences(stream) for stream in streams]


def _dataset(
    tokens: reading.TokenStreams, splits: Sequence[Sequences], settings: DataSettings, whole: bool
) -> Dataset:
    """Takes the subset of the training sequences, and the samples that are measured."""
    train, test = splits
    for key, size, split in zip(
        ("train", "test"), (settings.train_size, settings.test_size), splits, strict=True
    ):
        if (size or 0) > len(split.x):
            raise UserError(
                f"data.{key}_size={size} is more than the {len(split.x):,} {key} sequences of "
                f"{tokens.name}. Lower it, or unset it."
            )
    if settings.train_size:  # A larger subset contains a smaller one.
        order = seeded_rng(settings.seed, "train subset").permutation(len(train.x))
        train = train.take(np.sort(order[: settings.train_size]))

    default_size = max(math.ceil(SAMPLE_PREDICTIONS / train.x.shape[1]), _LEAST_SEQUENCES)
    size, corpus = settings.test_size or default_size, None
    if not whole:
        test = _sample(test, size, seeded_rng(settings.seed, "test sample"))
        if train.x.size > WHOLE_PREDICTIONS and len(train.x) > size:
            corpus = Corpus.from_sequences(train)
            train = _sample(train, size, seeded_rng(settings.seed, "train sample"))
    return Dataset(
        _as_split(train),
        _as_split(test),
        tokens.name,
        classes=tokens.vocabulary,
        vocabulary=tokens.vocabulary,
        corpus=corpus,
    )


def _sample(sequences: Sequences, most: int, rng: np.random.Generator) -> Sequences:
    count = len(sequences.x)
    return sequences.take(np.sort(rng.choice(count, min(most, count), replace=False)))


def _as_split(sequences: Sequences) -> Split:
    x, y = (array.astype(np.int32) for array in sequences)
    return Split(x, y, labels=y)
