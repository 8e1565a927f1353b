"""Recognises numbers that were typed with a unit, such as `58 cm`, `$3.10` or `12%`.

Such cells are neither numbers nor categories. Reading them as categories would lose their order,
and removing the unit would be wrong in a column that mixes `kg` with `g`, so they are refused.
"""

import re
from collections.abc import Iterable

_NUMBER = r"[-+−]?(?:\d+(?:[.,'\s]\d+)*|[.,]\d+)(?:[eE][-+]?\d+)?"
_CURRENCY = r"[A-Z]{0,2}[$¢£¥₠-₿]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|Rs\.?"
_UNIT = r"""[%‰°$¢£¥₠-₿℃℉"'′″]\s?[^\W\d]*|/?[^\W\d_]+(?:(?:[ /·]|\^-?)\w+){0,2}[23.]?"""
_UNIT_BEFORE = re.compile(rf"[-+−(]?({_CURRENCY})\s*{_NUMBER}\s?[kKmMbB]?\)?")
_UNIT_AFTER = re.compile(rf"{_NUMBER}\s*({_UNIT})")
_ORDINAL = re.compile(r"(?i)\d+(st|nd|rd|th)\b.*")
_CODE = re.compile(r"\d+([A-Z]+|[a-z])")  # Both the code `2B` and the quantity `12V` match.


def unit_of(text: str) -> str | None:
    """Returns the unit, currency or percent sign of a number, or None for any other text."""
    if _ORDINAL.fullmatch(text) or re.fullmatch(_NUMBER, text):
        return None
    match = _UNIT_BEFORE.fullmatch(text) or _UNIT_AFTER.fullmatch(text)
    return match[1] if match else None


def are_quantities(texts: Iterable[str]) -> bool:
    """Returns whether a column's distinct texts are mostly numbers that share a few units.

    Street addresses also begin with a number, but their endings rarely repeat. Short codes such as
    `2WD` and `4WD` count only if three or more of them have the same ending, and none has another.
    """
    texts = list(texts)
    units = {text: unit.casefold() for text in texts if (unit := unit_of(text))}
    plain_numbers = sum(bool(re.fullmatch(_NUMBER, text)) for text in texts)
    if not units or 2 * (len(units) + plain_numbers) <= len(texts):
        return False
    distinct_units = len(set(units.values()))
    if all(_CODE.fullmatch(text) for text in units):
        return distinct_units == 1 and len(units) >= 3
    return distinct_units <= min(len(units) - 1, max(3, len(units) / 4))
