"""Keeps the libraries that log through absl from configuring the caller's root logger.

Every call of `absl.logging`, even one below the logger's level, runs `logging.basicConfig()` if the
root logger has no handler. Orbax and TensorFlow Datasets make such calls. The handler would stay
for good, and the caller's own `basicConfig` would from then on do nothing.
"""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Gives the root logger a placeholder handler within the context, so that absl adds none.

    It may be nested, used from several threads, and used as a decorator.
    """
    placeholder = _Placeholder(logging.WARNING)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


class _Placeholder(logging.Handler):
    """Prints a warning that no other handler receives, just as Python does without any handler."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers: list[logging.Handler] = []
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger is not None:
            handlers += logger.handlers
            logger = logger.parent
        unhandled = all(isinstance(handler, _Placeholder) for handler in handlers)
        if unhandled and handlers[:1] == [self] and logging.lastResort:
            logging.lastResort.handle(record)
