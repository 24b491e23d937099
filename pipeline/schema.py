"""The base of all settings and stored records, and the version check on what users have stored."""

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, PrivateAttr, ValidationError

from pipeline.console import warn
from pipeline.errors import PcocError

FILE_ONLY = object()  # Annotates a setting that is a key of the config file, and has no flag.


class Settings(BaseModel):
    """Frozen and validated. A field's docstring is its `--help` text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        defer_build=True,
    )
    _typed: set[str] = PrivateAttr(default_factory=set)  # Set by the user, in a flag or a config file.
    _idle: set[str] = PrivateAttr(default_factory=set)  # Found to have no effect.

    @classmethod
    def has_flag(cls, name: str) -> bool:
        return FILE_ONLY not in cls.model_fields[name].metadata

    @classmethod
    def flag(cls, name: str) -> str:
        """As the user writes it."""
        return f"--{name.replace('_', '-')}" if cls.has_flag(name) else name

    def given(self, part: type["Settings"]) -> dict[str, Any]:
        """Those of a part's settings that were set."""
        return self.model_dump(include=set(part.model_fields), exclude_unset=True)

    def in_force(self) -> dict[str, Any]:
        """The settings that have a value and an effect."""
        values = self.model_dump(mode="json", exclude=self._idle, exclude_none=True)
        return {name: value for name, value in values.items() if value != []}

    def warn_idle(self, reason: str, *names: str) -> None:
        """Warns, once, of each of these settings that the user has changed although it has no effect."""
        self._idle.update(names)
        for name in names:
            if name in self._typed and getattr(self, name) != type(self).model_fields[name].default:
                self._typed.remove(name)
                warn(f"Warning: {self.flag(name)} has no effect {reason}.")


def known_or_own(*known: str) -> AfterValidator:
    """For a setting that takes one of our names, or a user's module:Class."""

    def check(name: str) -> str:
        if name not in known and not re.fullmatch(r"[\w.]+:\w+", name):
            raise ValueError(f"use one of {', '.join(known)}, or module:Class")
        return name

    return AfterValidator(check)


class Command(Settings):
    """A command's settings. The fields named in `positional` are its arguments, and the rest its flags."""

    positional: ClassVar[tuple[str, ...]] = ()
    usual: ClassVar[tuple[str, ...]] = ()  # If any, --help shows only these flags, and --help-all the rest.
    example: ClassVar[str]

    @classmethod
    def usage(cls, values: Mapping[str, Any]) -> "Usage":
        """Of the command with these settings, which may choose among kinds of work."""
        return Usage(cls.__doc__ or "", cls.example, cls.usual, set(cls.model_fields))


class Usage(NamedTuple):
    description: str
    example: str
    usual: tuple[str, ...]
    settings: set[str]  # All that have an effect.
    further: str = ""  # What else the command can do.


class Stored(Settings):
    """A record that later versions must open. Its `format_version` default is the version written."""

    format_version: int = 1

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields of an earlier version, as today's has them."""
        return fields


FramingMode = Literal["crop", "whole", "squash"]


class Framing(Settings):
    """How a picture becomes a square of `size` pixels.

    crop keeps the central `crop_fraction` of its shorter side, whole pads it with the colour of its edge, and
    squash stretches the central `crop_fraction` of each side.
    """

    size: int
    mode: FramingMode = "crop"
    crop_fraction: float = 1.0
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


Levels = tuple[float, float]  # The values that become black and white, in an image of more than 8 bits.


class Intake(Settings):
    """What is taken of a file: some pages of a TIFF as its colours, a range of its values, and all but a strip of
    pixels at each edge."""

    top: int = 0
    right: int = 0
    bottom: int = 0
    left: int = 0
    channels: tuple[int, ...] = ()  # Pages, from 1.
    levels: Levels | None = None

    @property
    def untrimmed(self) -> "Intake":
        return Intake(channels=self.channels, levels=self.levels)

    def satisfies(self, asked: "Intake") -> bool:
        """Levels may have been measured, so users need not repeat them with the rest."""
        nothing, own, wanted = (one.model_dump(exclude={"levels"}) for one in (Intake(), self, asked))
        return wanted in (nothing, own) and asked.levels in (None, self.levels)


S = TypeVar("S", bound=Stored)


def stored_json(record: Stored) -> bytes:
    return record.model_dump_json(indent=1).encode()


def stored_version(kind: type[Stored], text: str | bytes, where: Any) -> int:
    try:
        version = int(json.loads(text)["format_version"])
    except (ValueError, KeyError, TypeError):
        raise PcocError(f"{where} is damaged, or was not written by pcoc.") from None
    newest = kind.model_fields["format_version"].default
    if version > newest:
        raise PcocError(f"{where} has format version {version}, and this pcoc reads up to {newest}. Upgrade pcoc.")
    return version


def parse_stored(kind: type[S], text: str | bytes, where: Any) -> S:
    """In today's version, whichever it was stored in."""
    newest = kind.model_fields["format_version"].default
    outdated = stored_version(kind, text, where) < newest
    fields = json.loads(text)
    try:
        return kind.model_validate({**kind.migrated(fields), "format_version": newest} if outdated else fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise PcocError(f"{where} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
