"""Flags, YAML files and presets, all read from a command's settings. Flags beat files, and files beat presets."""

import argparse
import difflib
import inspect
import re
import textwrap
import types
from collections.abc import Collection, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from pipeline.errors import PcocError
from pipeline.schema import Command, Settings

PRESETS = resources.files("pipeline") / "presets"
MAX_CONFIG_BYTES = 2**20
S = TypeVar("S", bound=Settings)
_SYNONYMS = {  # What other tools call a setting, and ours.
    "output": "out",
    "epochs": "tasks",
    "gpu": "device",
    "learning_rate": "lr",
    "threshold": "false_alarms",
    "backbone": "model models",
    "model": "models init",
    "json": "format",
    "csv": "format",
}


class Parser(argparse.ArgumentParser):
    """Its help starts with an example."""

    def __init__(self, prog: str, example: str = "", keys: Collection[str] = (), **options: Any) -> None:
        """`keys` are the settings that only a config file can hold."""
        super().__init__(prog, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self._example = example
        self._keys = keys

    def format_help(self) -> str:
        return f"For example:\n  {self._example}\n\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            word = message.split()[2].partition("=")[0]
            key = _key(word).strip("_").removeprefix("no_")
            if key in self._keys:
                raise PcocError(
                    f"{word} is not a flag. Put a line `{key}: VALUE` into a file, and pass it as --config."
                )
            message += _suggestion(word, list(self._option_string_actions))
        raise PcocError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _suggestion(word: str, known: list[str]) -> str:
    """Only a name that is spelled nearly the same, that starts with this one, or that means the same."""
    names = {_key(name).strip("_"): name for name in known}
    asked = _key(word).strip("_")
    longer = [name for name in names if len(asked) > 2 and name.startswith(f"{asked}_")]
    close = [
        *_SYNONYMS.get(asked, "").split(),
        *difflib.get_close_matches(asked, names, 1, 0.8),
        *(longer if len(longer) == 1 else ()),
    ]
    return next((f" (did you mean {names[name]}?)" for name in close if name in names), "")


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in PRESETS.iterdir() if file.name.endswith(".yaml"))


def _kinds(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) in (Union, types.UnionType, list):
        for part in get_args(annotation):
            yield from _kinds(part)


def _choices(field: FieldInfo) -> list[str]:
    return [choice for kind in _kinds(field.annotation) if get_origin(kind) is Literal for choice in get_args(kind)]


def _described(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    has_default = not field.is_required() and field.default not in (None, []) and field.default is not False
    return f"{text} [{field.default}]" if has_default else text


def _options(field: FieldInfo) -> dict[str, Any]:
    options = {"help": _described(field).replace("%", "%%")}
    if any(get_origin(kind) is list for kind in _kinds(field.annotation)):
        options["nargs"] = "+"
    return options


def _flag_options(name: str, field: FieldInfo) -> dict[str, Any]:
    if bool in _kinds(field.annotation):
        return _options(field) | {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    choices = _choices(field)
    metavar = "{" + ",".join(choices) + "}" if len(choices) > 1 else name.rpartition("_")[2].upper()
    return _options(field) | {"metavar": metavar}


def _heading(part: type) -> str:
    return " ".join(re.findall("[A-Z][a-z]+", part.__name__.removesuffix("Settings"))).lower()


def add_flags(parser: Parser, command: type[Command], shown: Collection[str], grouped: bool) -> None:
    """Values stay text here. Pydantic converts and checks them, the same from a flag as from a file.

    The help has only the flags that are `shown`: the command's own first, and then each part's.
    """
    fields = {name: field for name, field in command.model_fields.items() if command.has_flag(name)}
    for name in command.positional:
        field = fields.pop(name)
        options = _options(field)
        if not field.is_required():
            options["nargs"] = "*" if "nargs" in options else "?"
        parser.add_argument(name, metavar=name.upper(), **options)
    for part in command.__mro__:
        names = [name for name in inspect.get_annotations(part) if name in fields]
        in_group = grouped and part.__name__.endswith("Settings") and any(name in shown for name in names)
        group = parser.add_argument_group(_heading(part)) if in_group else parser
        for name in names:
            options = _flag_options(name, fields.pop(name))
            if name not in shown:
                options["help"] = argparse.SUPPRESS
            group.add_argument(command.flag(name), default=argparse.SUPPRESS, **options)


def keys_help(command: type[Command], shown: Collection[str]) -> str:
    """Of the settings that only a config file can hold."""
    lines = [
        textwrap.fill(_described(field), 100, initial_indent=f"  {name:22}", subsequent_indent=" " * 24)
        for name, field in command.model_fields.items()
        if name in shown and not command.has_flag(name)
    ]
    return "\n".join(["further keys of a --config file:", *lines]) if lines else ""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [_key(key.value) for key, _ in node.value]
        if repeated := {key for key in keys if keys.count(key) > 1}:
            raise yaml.YAMLError(f"{', '.join(sorted(repeated))} is set twice")
        return super().construct_mapping(node, deep)


def _key(name: Any) -> str:
    return str(name).strip().lower().replace("-", "_")


def read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise PcocError(f"There is no config file {path}.")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise PcocError(f"{path} is over the limit of 1 MiB for a config file.")
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise PcocError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise PcocError(f"{path} must hold lines of `setting: value`.")
    return {_key(name): value for name, value in (values or {}).items()}


def read_preset(name: str, command: str, values: dict[str, Any]) -> dict[str, Any]:
    """A preset has a section for all training, one a job, and one more for I-PCOC."""
    if name not in preset_names():
        raise PcocError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}.")
    sections = yaml.safe_load((PRESETS / f"{name}.yaml").read_bytes())
    chosen = ["common", command] + (["incremental"] if values.get("setting") == "incremental" else [])
    return {key: value for section in chosen for key, value in sections.get(section, {}).items()}


def _in_any_case(value: Any, choices: list[str]) -> Any:
    if isinstance(value, list):
        return [_in_any_case(one, choices) for one in value]
    return value.lower() if isinstance(value, str) and value.lower() in choices else value


def validate(settings: type[S], values: dict[str, Any]) -> S:
    choices = {name: _choices(field) for name, field in settings.model_fields.items()}
    try:
        return settings.model_validate({name: _in_any_case(v, choices.get(name, [])) for name, v in values.items()})
    except ValidationError as error:
        problems = []
        for found in error.errors():
            name = str(next(iter(found["loc"]), ""))
            message = found["msg"].removeprefix("Value error, ")
            if found["type"] == "extra_forbidden":
                problems.append(f"There is no setting {name!r}{_suggestion(name, list(settings.model_fields))}.")
            elif found["type"] == "missing":
                problems.append(f"--{name.replace('_', '-')} is required.")
            else:
                given = f"{name} cannot be {found['input']!r:.60}: " if name else "Invalid settings: "
                problems.append(f"{given}{message[0].lower()}{message[1:]}.")
        raise PcocError("\n".join(problems)) from None
