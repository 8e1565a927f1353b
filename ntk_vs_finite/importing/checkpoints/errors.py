"""The two ways in which a user's checkpoint can fail to be imported."""

from ntk_vs_finite.errors import UserError


class Unreadable(Exception):
    """One checkpoint is damaged or unfinished. It is skipped, and the next import tries it again.

    The message is a clause that follows the checkpoint's path, such as "is still being written".
    """


class Misfit(UserError):
    """A checkpoint is intact, but is not what the call describes. The import stops."""
