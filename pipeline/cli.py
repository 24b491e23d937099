"""The `pcoc` command. A command is imported only once its flags have been accepted."""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import takewhile
from types import ModuleType
from typing import Any

from pipeline.commands.idle import warn_of_idle_flags
from pipeline.commands.table import COMMANDS
from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.options import Parser, add_flags, keys_help, preset_names, read_config, read_preset, validate
from pipeline.runs.settings import Job, Training
from pipeline.schema import Command, Usage

_PATHS = {"data", "init", "model", "head", "strays", "unlabelled", "domains", "val_domains", "backbones"}


def _absolute(name: Any) -> Any:
    if isinstance(name, list):
        return list(map(_absolute, name))
    return os.path.abspath(name) if isinstance(name, str) and os.path.exists(name) else name


def _parser(name: str, usage: Usage, everything: bool = False) -> Parser:
    """Its help has the usual flags of this usage, or `everything` that has an effect on it."""
    kind = COMMANDS[name].settings
    is_job = issubclass(kind, Job)
    shown = usage.settings if everything or not usage.usual else usage.usual
    parser = Parser(
        f"pcoc {name}",
        usage.example,
        keys=[key for key in kind.model_fields if is_job and not kind.has_flag(key)],
        description=usage.description,
        epilog="\n\n".join(filter(None, [keys_help(kind, shown) if is_job else "", usage.further])),
        add_help=False,
    )
    parser.add_argument("-h", "--help", action="store_true", default=None, help="Show this help.")
    all_help = "Show every flag." if usage.usual else argparse.SUPPRESS
    parser.add_argument("--help-all", action="store_true", default=None, help=all_help)
    if issubclass(kind, Training):
        parser.add_argument("--preset", metavar="NAME", help=f"One of {', '.join(preset_names())}.")
    if is_job:
        text = "YAML with a line for each setting. Later files, and flags, override it."
        parser.add_argument("--config", metavar="FILE", action="append", help=text)
    add_flags(parser, kind, shown, grouped=shown is usage.settings)
    return parser


def _flags(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Or it shows the help, for the kind of work that the other flags ask for."""
    kind = COMMANDS[name].settings
    parser = _parser(name, kind.usage({}))
    options = list(takewhile(lambda argument: argument != "--", arguments))
    helping = not {"-h", "--help", "--help-all"}.isdisjoint(options)
    if helping and kind.positional:
        flags = {}
    else:
        intermixed = kind.positional and "--" not in arguments
        parsed = parser.parse_intermixed_args(arguments) if intermixed else parser.parse_args(arguments)
        flags = {key: value for key, value in vars(parsed).items() if value is not None}
    if helping:
        _parser(name, kind.usage(flags), everything="--help-all" in options).print_help()
        sys.exit(0)
    return flags


def _with_preset(name: str, values: dict[str, Any]) -> dict[str, Any]:
    data = values.get("data", "glyphs")
    built_in = data if data in ("glyphs", "omniglot") and not os.path.exists(data) else None
    preset = values.pop("preset", None) or ("domains" if values.get("domains") else built_in)
    if preset in ("domains", "names") and not values.get("domains"):
        raise PcocError(f"The preset {preset} is for `meta-train --domains SOURCE...`. Name two or more sources.")
    return {**read_preset(preset, name, values), **values} if preset else values


def parse(name: str, arguments: Sequence[str]) -> Command:
    kind = COMMANDS[name].settings
    flags = _flags(name, _spelled(arguments))
    values: dict[str, Any] = {}
    for file in flags.pop("config", ()):
        values |= read_config(user_path(file))
    values = {key: value for key, value in values.items() if value is not None or key in kind.model_fields} | flags
    typed = set(values)
    if issubclass(kind, Training):
        values = _with_preset(name, values)
    if issubclass(kind, Job):  # So that the logged config works anywhere.
        values |= {key: _absolute(values[key]) for key in values.keys() & _PATHS}
    config = validate(kind, values)
    config._typed.update(typed)
    config.warn_idle("on this kind of training", *sorted(kind.model_fields.keys() - kind.usage(values).settings))
    warn_of_idle_flags(config)
    return config


def _spelled(arguments: Sequence[str]) -> list[str]:
    """Accepts --chunk_size for --chunk-size, since YAML and MLflow spell it so."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parts = [argument.partition("=") for argument in arguments[:end]]
    flags = [(flag.replace("_", "-") if flag.startswith("--") else flag) + sign + value for flag, sign, value in parts]
    return [*flags, *arguments[end:]]


def run(arguments: Sequence[str], load: Callable[[str], ModuleType] = import_module) -> None:
    if not arguments or arguments[0] not in COMMANDS:
        example = COMMANDS["teach"].settings.example
        parser = Parser("pcoc", example, description="Few-shot open-world image recognition.")
        commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser)
        for name, command in COMMANDS.items():
            commands.add_parser(name, help=command.settings.__doc__)
        parser.parse_args(arguments or ["--help"])
    command = COMMANDS[arguments[0]]
    config = parse(arguments[0], arguments[1:])
    getattr(load(f"pipeline.{command.module}"), command.function)(config)


def _import_for_good(name: str) -> ModuleType:
    """The collector would search torch's objects again and again as they are made, and once more at the exit."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _interrupt(*_: Any) -> None:
    raise KeyboardInterrupt


def main(command: str | None = None) -> None:
    gc.freeze()  # What has been imported stays until the exit, so the collector need not search it.
    for stop in (signal.SIGINT, signal.SIGTERM):  # The second is what `ray job stop` and schedulers send.
        signal.signal(stop, _interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; our refusal follows it.
    try:
        run([command, *sys.argv[1:]] if command else sys.argv[1:], _import_for_good)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (PcocError, OSError) as error:
        for line in f"Error: {error}".splitlines():
            warn(line)
        sys.exit(2 if isinstance(error, PcocError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
