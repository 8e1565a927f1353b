"""Keeps programs that were compiled from a user's code from outliving that code.

JAX, and our own caches, know a module's class or an optimiser's function by its identity. But the
same function may compute something else later, because a variable that it reads has changed, as in
a loop or a notebook. So each call of the API gives the user's code a new identity. All the runs of
one sweep share it, and so they share their programs.
"""

import functools
from collections.abc import Callable
from typing import Any


@functools.cache
def current(code: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a wrapper of a class or a function, which stays the same object until `renew`."""
    if isinstance(code, functools.partial):  # `func` must still be the class or the function.
        return functools.partial(code.func, *code.args, **code.keywords)
    return functools.partial(code)


def renew() -> None:
    """Makes later runs trace the user's code again."""
    current.cache_clear()
