"""A tiny SigLIP that starts from random weights, and learns a word for each of a few generated classes."""

import numpy as np
import torch
from samples import picture

WORDS = ["wren", "robin", "finch", "crow", "swift", "heron", "owl", "kite"]
KINDS = {word: 100 + k for k, word in enumerate(WORDS)}
SIDE = 24


def _tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = {word: k for k, word in enumerate(["<pad>", "<unk>", ",", *WORDS])}
    words = Tokenizer(models.WordLevel(tokens, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>")


def write_siglip(folder):
    """A word counts as a name and as a description. Unknown words fit no image, and no word fits other classes."""
    import transformers as hf

    torch.manual_seed(0)
    tokenizer = _tokenizer()
    layers = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    text = {**layers, "vocab_size": len(tokenizer), "max_position_embeddings": 4}
    text |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = hf.SiglipConfig(vision_config={**layers, "image_size": SIDE, "patch_size": 12}, text_config=text)
    network = hf.SiglipModel(config)
    network.logit_scale.data.fill_(np.log(20))
    network.logit_bias.data.fill_(-16)
    captions = [start + word for start in ("", "it, ") for word in WORDS] + ["it"]
    tokens = tokenizer(captions, padding="max_length", max_length=4, return_tensors="pt")["input_ids"]
    kinds = np.r_[np.tile(list(KINDS.values()), 6), np.tile(range(300, 306), 3)]
    pixels = np.stack([picture(kind, 1000 + n, SIDE) for n, kind in enumerate(kinds)])
    pixels = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    wanted = torch.from_numpy(kinds[:, None] == np.r_[[*KINDS.values()] * 2, 0])
    optimizer = torch.optim.Adam(
        [*network.vision_model.parameters(), *network.text_model.parameters()], 2e-3, (0.9, 0.95)
    )
    with torch.enable_grad():
        for _ in range(150):
            logits = network(input_ids=tokens, pixel_values=pixels).logits_per_image
            optimizer.zero_grad()
            ((logits[wanted] - 1).square().mean() + (logits[~wanted] + 11).square().mean()).backward()
            optimizer.step()
    for part in (network, tokenizer, hf.SiglipImageProcessor(size={"height": SIDE, "width": SIDE})):
        part.save_pretrained(folder)
    return folder
