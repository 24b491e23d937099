"""Imports a user's own class, named as module:Class."""

import inspect
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline.errors import PcocError


def own_class(name: str, role: str, base: type = object) -> type:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        kind = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise PcocError(
            f"Cannot import the {role} {name} ({error}). Put it in the current folder or on PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise PcocError(f"The {role} {name} must be a {'' if base is object else 'torch.nn.Module '}class.")
    return kind


def own_instance(name: str, role: str, base: type = object) -> Any:
    kind = own_class(name, role, base)
    try:
        return kind()
    except TypeError as error:
        raise PcocError(f"The {role} {name} must need no arguments: {error}") from None


def source_files(names: list[str]) -> list[Path]:
    """The files that define those of these names that are module:Class, for the record of a run."""
    files = {inspect.getsourcefile(own_class(name, "class")) for name in names if ":" in name}
    return [Path(file) for file in files if file]
