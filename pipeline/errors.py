"""The error that users see."""

from pipeline.console import some


class PcocError(ValueError):
    """A refusal. Its message names the cause and the remedy, and the command prints it with no traceback."""


class MissingImages(PcocError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"{len(names):,} taught images cannot be found: {some(names, 10)}. Nothing was changed.")
        self.names = names
