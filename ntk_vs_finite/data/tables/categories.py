"""Decides which columns hold categories or class labels, and numbers an input's categories."""

import re
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import InputColumn
from ntk_vs_finite.data.tables import cells
from ntk_vs_finite.data.tables.column import RawColumn

MISSING_CATEGORY = "(missing)"
# A column of words may also hold this many different numbers, or as many as it has words.
MAX_NUMBERS_AMONG_WORDS = 4
# More different texts than this suggest measurements or names of rows, and not categories.
MANY_CATEGORIES = 20
# A category of one row is suspect only where the median category has at least this many.
COMMON_CATEGORY_ROWS = 5
DATE_OR_QUANTITY = re.compile(r"\d{1,4}([-/])\d\d?\1\d.*|[-+−<>~]?\d*[.,]\d+ ?[^\d-]*")


def holds_categories(column: RawColumn) -> bool:
    """Returns whether a column is mostly words, and not numbers, dates or numbers with a unit."""
    if column.declared_categorical:
        return True
    is_numeric = ~np.isnan(column.numbers())
    if is_numeric.mean() >= 0.5 or not any(isinstance(cell, str | bytes) for cell in column.values):
        return False
    if column.holds_quantities():
        return False
    digit_first = {text for text in column.distinct_texts if re.match(r"[-+−]?\d", text)}
    measurements = digit_first if len(digit_first) > MANY_CATEGORIES else set()
    is_numeric |= column.map_texts(
        lambda text: (
            text in measurements or cells.resembles_number(text) or DATE_OR_QUANTITY.fullmatch(text)
        )
    )
    present = ~column.is_missing(among_words=False)
    distinct_numbers = len(column.texts_in(present & is_numeric))
    distinct_words = len(column.texts_in(present & ~is_numeric))
    mostly_words = bool(2 * np.sum(present & is_numeric) < np.sum(present))
    return mostly_words and distinct_numbers <= max(distinct_words, MAX_NUMBERS_AMONG_WORDS)


def holds_text_labels(target: RawColumn, task: str | None) -> bool:
    """Returns whether a target column is to be read as the names of classes, and not as numbers.

    Text among numbers is normally a faulty cell. It makes the column one of labels only if `task`,
    the value of `data.task`, is "classification" and more than one cell is text.
    """
    if target.values.dtype.kind == "b":
        return True
    is_number = np.isfinite(target.parsed)
    if target.declared_categorical:
        # Declared classes become numbers only if that loses nothing, as it would for "007".
        texts = set(target.distinct_texts) - cells.MISSING_IN_DECLARED_CATEGORIES
        zero_padded = any(re.match(r"0\d", text) for text in texts)
        return zero_padded or len(np.unique(target.parsed[is_number])) < len(texts)
    if is_number.all():
        return False
    if task == "classification":
        return bool(np.sum(~is_number) > 1)
    if is_number.any() or target.holds_quantities():
        return False
    return not any(map(cells.resembles_number, target.distinct_texts))


def encode(columns: Sequence[RawColumn]) -> tuple[InputColumn, list[np.ndarray], list[str]]:
    """Replaces the texts of one input by the indices of their categories.

    Texts that differ only in case, spaces or a final full stop are one category, unless the column
    was declared categorical. Categories are sorted, and a last one stands for missing cells.

    Args:
      columns: The same input in each split, with the training set's first.

    Returns:
      The input's description, its `(rows,)` indices in each split, and notes for the user.
    """
    train = columns[0]

    def category_key(text: str) -> str:
        if not train.declared_categorical:
            return cells.comparison_key(text)
        number = train.number_format.parse(text)  # A column of floats spells the code 2 as 2.0.
        return cells.format_number(number) if number is not None and text.endswith(".0") else text

    missing_masks = [column.is_missing(among_words=True) for column in columns]
    texts_by_key: dict[str, dict[str, None]] = {}
    for column, missing in zip(columns, missing_masks, strict=True):
        for text in column.texts_in(~missing):
            texts_by_key.setdefault(category_key(text), {})[text] = None
    index_by_key = {key: index for index, key in enumerate(sorted(texts_by_key))}
    spellings = [list(texts_by_key[key]) for key in index_by_key]
    names = [texts[0] for texts in spellings]

    def category_index(text: str) -> int:
        return index_by_key.get(category_key(text), 0)

    indices = [
        np.where(missing, len(names), column.map_texts(category_index, int))
        for column, missing in zip(columns, missing_masks, strict=True)
    ]
    counts = np.bincount(indices[0], minlength=len(names))[: len(names)]
    notes = [] if train.declared_categorical else _category_notes(train, spellings, counts)
    return InputColumn(train.name, (*names, MISSING_CATEGORY)), indices, notes


def _category_notes(column: RawColumn, spellings: list[list[str]], counts: np.ndarray) -> list[str]:
    """Returns notes on doubtful categories, given each one's spellings and its training rows."""
    notes = []
    names = [texts[0] for texts in spellings]
    if merged := [texts for texts in spellings if len(texts) > 1]:
        notes.append(
            f"In the input {column.name!r}, texts that differ only in case or spaces, as "
            f"{quote_names(merged[0])} do, are one category. data.categorical keeps them apart."
        )
    if not_words := [
        name
        for name in names
        if cells.means_missing(name) or column.number_format.parse(name) is not None
    ]:
        notes.append(
            f"The input {column.name!r} is mostly words, so {quote_names(not_words)} is read as "
            "one."
        )
    rare = [name for name, count in zip(names, counts, strict=True) if count == 1]
    if rare and np.median(counts[counts > 0]) >= COMMON_CATEGORY_ROWS:
        notes.append(
            f"The input {column.name!r} has {quote_names(rare)} in only one row. Check it."
        )
    if (in_training := np.count_nonzero(counts)) > max(MANY_CATEGORIES, counts.sum() / 2):
        notes.append(
            f"The input {column.name!r} has {in_training} categories in {counts.sum()} rows. If it "
            "names the rows, leave it out with data.drop."
        )
    return notes
