"""The `pcoc` command. A stage is imported only once its flags have been accepted."""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.options import Parser, add_flags, preset_names, read_config, read_preset, validate
from pipeline.runs.settings import Job, Training
from pipeline.schema import Command
from pipeline.stages.commands import COMMANDS
from pipeline.stages.idle import warn_of_idle_flags
from pipeline.storage import user_path

_PATHS = {"data", "init", "model", "head", "strays", "unlabelled", "domains", "val_domains", "backbones"}


def _absolute(name: Any) -> Any:
    return os.path.abspath(name) if isinstance(name, str) and os.path.exists(name) else name


def parse(name: str, arguments: Sequence[str]) -> Command:
    kind = COMMANDS[name]
    example = kind.example and f"For example: {kind.example}"
    parser = Parser(prog=f"pcoc {name}", description=kind.__doc__, epilog=example, allow_abbrev=False)
    parser.add_argument("--help-all", action="help", help="Show every flag." if kind.usual else argparse.SUPPRESS)
    if issubclass(kind, Training):
        parser.add_argument("--preset", metavar="NAME", help=f"One of {', '.join(preset_names())}.")
    if issubclass(kind, Job):
        parser.add_argument("--config", metavar="FILE", help="YAML with a line for each flag. Flags override it.")
    add_flags(parser, kind, kind.positional, () if "--help-all" in arguments else kind.usual)
    flags = {
        key: value
        for key, value in vars(
            parser.parse_intermixed_args(_spelled(arguments))
            if kind.positional and "--" not in arguments
            else parser.parse_args(_spelled(arguments))
        ).items()
        if value is not None
    }
    values = {**(read_config(user_path(flags.pop("config"))) if "config" in flags else {}), **flags}
    typed = set(values)
    if issubclass(kind, Training):
        data = values.get("data", "glyphs")
        named = data if data in ("glyphs", "omniglot") and not os.path.exists(data) else None
        if preset := values.pop("preset", None) or ("domains" if values.get("domains") else named):
            if preset == "domains" and not values.get("domains"):
                raise PcocError("The preset domains is for `meta-train --domains SOURCE...`. Name two or more sources.")
            values = {**read_preset(preset, name, values), **values}
    for key in values.keys() & _PATHS if issubclass(kind, Job) else ():  # So that the logged config works anywhere.
        values[key] = list(map(_absolute, values[key])) if isinstance(values[key], list) else _absolute(values[key])
    config = validate(kind, values)
    config._typed.update(typed)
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
        parser = Parser(prog="pcoc", description="Few-shot open-world image recognition.")
        commands = parser.add_subparsers(required=True, metavar="COMMAND")
        for name, kind in COMMANDS.items():
            commands.add_parser(name, help=kind.__doc__)
        parser.parse_args(arguments or ["--help"])
    config = parse(arguments[0], arguments[1:])
    load(f"pipeline.stages.{arguments[0].replace('-', '_')}").run(config)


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
