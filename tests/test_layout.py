"""A name in the package means one thing, and a setting is declared once."""

import ast
from collections import Counter

from samples import ROOT

from pipeline.commands.table import COMMANDS
from pipeline.tuning.settings import HEAD_VALUES

# These flags mean something else in each of the commands that have them.
HOMONYMS = {"data", "draw", "format", "images", "model", "objective", "out", "port", "steps", "tasks", *HEAD_VALUES}


def test_no_class_is_defined_twice():
    trees = [ast.parse(file.read_text()) for file in (ROOT / "pipeline").rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_flag_is_declared_once():
    declared = {
        (name, next(part for part in kind.__mro__ if name in vars(part).get("__annotations__", {})))
        for kind, *_ in COMMANDS.values()
        for name in kind.model_fields.keys() - kind.positional
    }
    assert {name for name, count in Counter(name for name, _ in declared).items() if count > 1} == HOMONYMS
