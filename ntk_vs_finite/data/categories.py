"""Text inputs: which columns hold categories, and a 0/1 column for each category."""

import re
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data import cells, disk, ids
from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.examples import Input, listing

MISSING = "(missing)"
FEW = 4  # Text may hold this many different numbers, or as many as it has words.
MANY = 20  # More different texts than these that start with a digit are quantities.
DATE_OR_QUANTITY = re.compile(r"\d{1,4}([-/])\d\d?\1\d.*|[-+−<>~]?\d*[.,]\d+ ?[^\d-]*")


def are_in(column: Column) -> bool:
    """Whether most cells are words, and not numbers, dates or numbers with a unit."""
    if column.nominal:
        return True
    is_number = ~np.isnan(column.numbers())
    if is_number.mean() >= 0.5 or not any(isinstance(cell, str | bytes) for cell in column.cells):
        return False
    if column.holds_quantities():
        return False
    given = ~column.missing(among_words=False)
    digits = {text for text in column.distinct[0] if re.match(r"[-+−]?\d", text)}
    quantities = digits if len(digits) > MANY else set()
    is_number |= column.each(
        lambda text: (
            text in quantities or cells.resembles_number(text) or DATE_OR_QUANTITY.fullmatch(text)
        )
    )
    codes = column.distinct[1]
    numbers, words = (len(np.unique(codes[given & kind])) for kind in (is_number, ~is_number))
    return bool(2 * np.sum(is_number & given) < np.sum(given)) and numbers <= max(words, FEW)


def as_id(column: Column) -> list[str]:
    """A problem if nearly every row would be a category of its own."""
    texts, codes = column.distinct
    given = codes[~column.missing(among_words=True)]
    different = len({cells.letters(texts[code]) for code in np.unique(given)})
    if column.nominal or len(given) < ids.FEWEST_ROWS or different < 0.9 * len(given):
        return []
    return [
        f"{column.origin.name}, column {column.name!r} looks like an id: it has {different} "
        f"different texts in {len(given)} rows. Leave it out with data.drop."
    ]


def code(columns: Sequence[Column]) -> tuple[Input, list[np.ndarray], list[str]]:
    """One column in each split: its categories, each cell's place among them, and notes."""
    first = columns[0]

    def fold(text: str) -> str:
        if not first.nominal:
            return cells.letters(text)
        number = first.notation.parse(text)  # A column of floats spells 2 as 2.0.
        return cells.spell(number) if number is not None and text.endswith(".0") else text

    absent = [column.missing(among_words=True) for column in columns]
    spellings: dict[str, dict[str, None]] = {}
    for column, missing in zip(columns, absent, strict=True):
        texts, codes = column.distinct
        for place in np.unique(codes[~missing]):
            spellings.setdefault(fold(texts[place]), {})[texts[place]] = None
    places = {key: place for place, key in enumerate(sorted(spellings))}
    names = [next(iter(spellings[key])) for key in places]
    coded = [
        np.where(missing, len(names), column.each(lambda text: places.get(fold(text), 0), int))
        for column, missing in zip(columns, absent, strict=True)
    ]
    counts = np.bincount(coded[0], minlength=len(names))[: len(names)]
    notes = (
        [] if first.nominal else _doubts(first, [list(spellings[key]) for key in places], counts)
    )
    return Input(first.name, (*names, MISSING)), coded, notes


def _doubts(column: Column, spellings: list[list[str]], counts: np.ndarray) -> list[str]:
    """For each category: the ways in which it is spelled, and its rows."""
    notes = []
    if merged := [texts for texts in spellings if len(texts) > 1]:
        notes.append(
            f"In the input {column.name!r}, texts that differ only in case or spaces, as "
            f"{listing(merged[0])} do, are one category. data.categorical keeps them apart."
        )
    if doubtful := [
        text
        for text, *_ in spellings
        if cells.means_missing(text) or column.notation.parse(text) is not None
    ]:
        notes.append(
            f"The input {column.name!r} is mostly words, so {listing(doubtful)} is read as one."
        )
    lone = [texts[0] for texts, count in zip(spellings, counts, strict=True) if count == 1]
    if lone and np.median(counts[counts > 0]) >= ids.FEWEST_ROWS:
        notes.append(f"The input {column.name!r} has {listing(lone)} in only one row. Check it.")
    if (found := np.count_nonzero(counts)) > max(MANY, counts.sum() / 2):
        notes.append(
            f"The input {column.name!r} has {found} categories in {counts.sum()} rows. If it names "
            "the rows, leave it out with data.drop."
        )
    return notes


def expand(
    inputs: Sequence[Input], train: np.ndarray, test: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Both `(N, inputs)`, with a 0/1 column in place of each category that `train` has."""
    known = {i: np.unique(train[:, i]) for i, column in enumerate(inputs) if column.categories}
    widest = max(known, key=lambda i: len(known[i]))
    width = len(inputs) + sum(len(codes) - 1 for codes in known.values())
    disk.check_size(
        f"With its {len(known[widest])} categories of {inputs[widest].name!r}, the table",
        8 * (len(train) + len(test)) * width,
        cure="Leave that column out with data.drop, or lower data.train_size and data.test_size.",
    )
    notes = []
    for i, codes in known.items():
        if len(new := test[~np.isin(test[:, i], codes), i]):
            names = listing([inputs[i].categories[int(code)] for code in np.unique(new)])
            notes.append(
                f"The input {inputs[i].name!r} has {names} in {len(new)} test row(s), and in no "
                "training row. All its columns are 0 there."
            )

    def expanded(x: np.ndarray) -> np.ndarray:
        columns = [c[:, None] == known[i] if i in known else c[:, None] for i, c in enumerate(x.T)]
        return np.hstack(columns, dtype=np.float64)

    return expanded(train), expanded(test), tuple(notes)
