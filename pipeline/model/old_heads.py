"""Served heads as earlier releases stored them, in models of format 3 and checkpoints of format 2."""

import hashlib

import safetensors.torch
import torch
from torch import Tensor

from pipeline.heads.network import default_head

Weights = dict[str, Tensor]
SHIPPED = {"d783ac824f48ef3ce5cdbd9820c5351b432b263afefa89fda50013d7e0ef31e0"}  # By the checksums of their files.


def was_shipped(weights: Weights) -> bool:
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest() in SHIPPED


def completed(weights: Weights) -> Weights:
    """It judges an image alone as before. The part for lopsided inboxes needs nothing of the rest, so it is lent."""
    default = default_head()
    silent = {name: torch.zeros_like(default.state_dict()[name]) for name in ("crowd.weight", "sharpness.weight")}
    return silent | default.lopsided.state_dict(prefix="lopsided.") | weights


def upgraded(weights: Weights, prefix: str = "") -> Weights:
    """Of these, the head's start with `prefix`. One that was never trained further becomes today's default."""
    head = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    head = default_head().state_dict() if was_shipped(head) else completed(head)
    return weights | {prefix + name: value.clone() for name, value in head.items()}
