"""The text tower of a SigLIP backbone. It is never saved with a model, and is fetched only when words are given."""

import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.console import progress
from pipeline.errors import PcocError
from pipeline.locations import digest
from pipeline.model import hub
from pipeline.model.cache import EmbeddingCache
from pipeline.model.files import weights_digest
from pipeline.model.network import Model

AT_ONCE = 16  # Texts.
_READING = threading.Lock()  # A tokeniser serves one thread at a time.


def text_start(model: Model) -> int | None:
    """Where the dimensions of its embeddings begin that words can be compared with. Training turns them away."""
    parts = model.config.each_part
    place = next((place for place, part in enumerate(parts) if part.captioned), None)
    if place is None or not model.has_plain_output:
        return None
    return sum(part.width for part in parts[:place])


def _no_tower(name: str) -> PcocError:
    return PcocError(
        f"{name} has no text tower, so it cannot read names or other words. Use `best`, or another SigLIP model that "
        "has not been trained here. `pcoc switch RECOGNIZER best` moves a recogniser to it."
    )


def check_reads_words(model: Model) -> int:
    """Returns its `text_start`."""
    start = text_start(model)
    if start is None:
        raise _no_tower(model.config.backbone)
    return start


def caption(words: str) -> str:
    """Of a name, or of `name: description`. SigLIP 2 does better with the bare words than with "a photo of"."""
    unnumbered = re.sub(r"^\d+\.(?=[^\d\s])", "", words)  # As in 017.Cardinal.
    return " ".join(re.sub("[_-]", " ", unnumbered).replace(": ", ", ", 1).lower().split())


@lru_cache(maxsize=1)
def _tower(backbone: str) -> tuple[Any, Any]:
    found = hub.text_tower(backbone.removeprefix("hf:"))
    if found is None:
        raise _no_tower(backbone)
    return found


@torch.no_grad()
def _encoded(backbone: str, captions: Sequence[str]) -> Tensor:
    with _READING:
        network, tokenizer = _tower(backbone)
        length = network.config.text_config.max_position_embeddings
        tokens = tokenizer(
            list(captions), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
    directions = torch.nn.functional.normalize(network.text_model(input_ids=tokens["input_ids"]).pooler_output)
    return torch.cat([network.logit_scale.exp() * directions, network.logit_bias.expand(len(captions), 1)], 1)


def embed_words(model: Model, words: Sequence[str], cache: EmbeddingCache | None = None) -> Tensor:
    """(N, W + 1): the weights, and last the bias, that turn an image's unit vector into SigLIP's logit for each."""
    check_reads_words(model)
    part = next(part for part in model.parts() if part.config.captioned)
    captions = list(map(caption, words))
    weights = weights_digest(part.backbone) if cache and len(words) > 1 else None  # That takes longer than one text.
    keys = {text: f"words {digest(weights)} {text}".encode(errors="backslashreplace") for text in captions}
    stored = {text: cache.get(key) for text, key in keys.items()} if cache and weights else {}
    found = {text: np.frombuffer(entry[1], np.float32) for text, entry in stored.items() if entry}
    fresh = [text for text in keys if text not in found]
    batches = [fresh[start : start + AT_ONCE] for start in range(0, len(fresh), AT_ONCE)]
    for batch in progress(batches, len(fresh), "Read names:", len):
        found |= dict(zip(batch, _encoded(part.config.backbone, batch).numpy(), strict=True))
        if cache and weights:
            cache.put({keys[text]: ("", found[text].tobytes()) for text in batch})
    return torch.from_numpy(np.stack([found[text] for text in captions]))
