"""The error that users see."""


class PcocError(ValueError):
    """A refusal. Its message names the cause and the remedy, and the command prints it with no traceback."""
