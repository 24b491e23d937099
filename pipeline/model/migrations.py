"""Turns the parts of a model, as any earlier release stored them, into today's."""

import hashlib
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.heads.network import default_head
from pipeline.locations import Location
from pipeline.store.store import Store

Weights = dict[str, Tensor]
SHIPPED = {  # Earlier default heads, by checksum.
    "d783ac824f48ef3ce5cdbd9820c5351b432b263afefa89fda50013d7e0ef31e0",
    "e589b615e3726b216c2948b96127ebb7b4386fc2c3703651deaf57a3fadd184e",
}


def _training_classes(origin: dict[str, Any]) -> list[str]:
    """Version 1 did not list them, but its store may still be there."""
    with suppress(PcocError, OSError, KeyError):
        place = Location(origin["store"])
        if place.local and (store := Store.open(place)).manifest.fingerprint == origin["fingerprint"]:
            return store.classes("train").names
    return []


def migrate_config(fields: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in fields.items() if name != "grouping"}
    if fields["format_version"] == 1 and (origin := fields.get("origin")):
        fields["origin"] = {**origin, "classes": fields.get("base_classes") or _training_classes(origin)}
    return fields


def migrate_head(weights: Weights, prefix: str = "") -> Weights:
    """Of these weights, the served head's start with `prefix`.

    No head, or an earlier default, becomes today's default. Any other is kept, and is lent the parts that it lacks.
    """
    default = default_head().state_dict()
    head = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    if head.keys() >= default.keys():
        return weights
    if not head or hashlib.sha256(safetensors.torch.save(head)).hexdigest() in SHIPPED:
        head = default
    silent = {name: torch.zeros_like(default[name]) for name in ("crowd.weight", "sharpness.weight")}
    lent = {name: value for name, value in default.items() if name.startswith(("lopsided.", "names."))}
    head = silent | lent | head
    return weights | {prefix + name: value.clone() for name, value in head.items()}
