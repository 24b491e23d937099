"""Flags, YAML files and presets, all read from a command's settings. Flags beat files, and files beat presets."""

import argparse
import difflib
import types
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from pipeline.errors import PcocError
from pipeline.schema import Settings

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
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            word = message.split()[2].partition("=")[0]
            message += _suggestion(word, list(self._option_string_actions))
        raise PcocError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _suggestion(word: str, known: list[str]) -> str:
    """Only a name that is spelled nearly the same, that starts with this one, or that means the same."""
    names, asked = {_key(name).strip("_"): name for name in known}, _key(word).strip("_")
    longer = [name for name in names if len(asked) > 2 and name.startswith(f"{asked}_")]
    close = [
        *_SYNONYMS.get(asked, "").split(),
        *difflib.get_close_matches(asked, names, 1, 0.8),
        *longer[: len(longer) == 1],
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


def _options(field: FieldInfo) -> dict[str, Any]:
    many = any(get_origin(kind) is list for kind in _kinds(field.annotation))
    return {"help": " ".join((field.description or "").split()).replace("%", "%%"), **({"nargs": "+"} if many else {})}


def add_flags(
    parser: Parser, settings: type[Settings], positional: tuple[str, ...], shown: tuple[str, ...] = ()
) -> None:
    """Values stay text here. Pydantic converts and checks them, the same from a flag as from a file.

    If `shown` names any flags, the help leaves out the others.
    """
    fields, groups = dict(settings.model_fields), dict[type, Any]()
    for name in positional:
        options = _options(field := fields.pop(name))
        if not field.is_required():
            options["nargs"] = "*" if "nargs" in options else "?"
        parser.add_argument(name, metavar=name.upper(), **options)
    # The command's own settings first, then each part's in a group of its own.
    for owner in settings.__mro__:
        for name in (name for name in vars(owner).get("__annotations__", {}) if name in fields):
            options, choices = _options(field := fields.pop(name)), _choices(field)
            if bool in _kinds(field.annotation):
                options["action"] = "store_true" if field.default is False else argparse.BooleanOptionalAction
            else:
                options["metavar"] = (
                    "{" + ",".join(choices) + "}" if len(choices) > 1 else name.rpartition("_")[2].upper()
                )
            if not field.is_required() and field.default not in (None, []) and field.default is not False:
                options["help"] += f" [{field.default}]"
            if shown and name not in shown:
                options["help"] = argparse.SUPPRESS
            if owner.__name__.endswith("Settings") and owner not in groups and not shown:
                groups[owner] = parser.add_argument_group(owner.__name__.removesuffix("Settings").lower())
            groups.get(owner, parser).add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **options)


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
            name, message = str(next(iter(found["loc"]), "")), found["msg"].removeprefix("Value error, ")
            if found["loc"][1:] == ("literal['default']",):  # The number's own fault says more.
                continue
            if found["type"] == "extra_forbidden":
                problems.append(f"There is no setting {name!r}{_suggestion(name, list(settings.model_fields))}.")
            elif found["type"] == "missing":
                problems.append(f"--{name.replace('_', '-')} is required.")
            else:
                given = f"{name} cannot be {found['input']!r:.60}: " if name else "Invalid settings: "
                problems.append(f"{given}{message[0].lower()}{message[1:]}.")
        raise PcocError("\n".join(problems)) from None
