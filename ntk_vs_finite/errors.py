"""The ways a run ends early on purpose."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""


class Terminated(SystemExit):
    """Training saved its state after SIGTERM, and the process should now end."""
