"""What a command may write over: only files that pcoc wrote."""

from collections.abc import Iterable
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.locations import user_path

MARK = "Written by pcoc"  # Near the start of every page and picture that we write.


def output_path(given: str | Path, flag: str) -> Path:
    """Refuses a URI, which would otherwise become a local folder with a name such as `s3:`."""
    if "://" in str(given).removeprefix("file://"):
        raise PcocError(f"{flag} must be on a disk, and {given} is not. Write it here and then copy it there.")
    return user_path(str(given).removeprefix("file://"))


def claim_folder(folder: Path, names: Iterable[str], remedy: str = "Choose another --out.") -> None:
    """For a folder that holds no earlier result of ours: none of the files that we will write may be in it."""
    if folder.exists() and not folder.is_dir():
        raise PcocError(f"{folder} is a file, where a folder is needed. {remedy}")
    for path in (folder / name for name in names):
        if path.exists() or path.is_symlink():
            raise PcocError(f"{path} is there already, and would be replaced. {remedy}")


def claim_file(given: str, flag: str, suffixes: tuple[str, ...], mark: str = MARK) -> Path:
    """A page, a picture or a table, which may replace an earlier one of ours. Those have the `mark`."""
    path = output_path(given, flag)
    if path.suffix.lower() not in suffixes:
        raise PcocError(f"{flag} must name a file that ends in {suffixes[0]}, not {given}.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2048)
        if mark.encode() in start:
            return path
    claim_folder(path.parent, [path.name], f"Choose another {flag}.")
    return path
