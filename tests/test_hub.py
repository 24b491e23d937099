"""Each family of hub models against its authors' own classes, on tiny random weights and on real ones."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from samples import encoded
from torch.nn.functional import cosine_similarity

from pipeline import PcocError, Recognizer
from pipeline.images.framing import frame
from pipeline.model import hub as hubs
from pipeline.model.compute import Compute
from pipeline.model.embedder import Embedder
from pipeline.model.files import load_model, open_model, save_model
from pipeline.model.settings import ComputeSettings
from pipeline.model.tokens import token_shape

CPU = Compute(torch.device("cpu"))
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)).resize((480, 320), 3)
VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
VIT |= {"image_size": 32, "patch_size": 8}
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
STAGES = {"hidden_sizes": [16, 32], "depths": [1, 1]}
SWIN = {"image_size": 32, "embed_dim": 16, "depths": [1, 1], "num_heads": [2, 2], "window_size": 4}
SQUARE = {"height": 32, "width": 32}
CROP = {"size": {"shortest_edge": 40}, "crop_size": SQUARE}
SQUASH = {"size": SQUARE}
FAMILIES = {  # The configuration, the image processor and its settings.
    "beit": (VIT, "Beit", {**SQUASH, "do_center_crop": False}),
    "bit": ({"hidden_sizes": [128, 128], "depths": [1, 1]}, "Bit", CROP),
    "clip": ({"vision_config": VIT, "text_config": TEXT, "projection_dim": 24}, "CLIP", CROP),
    "clip_vision_model": ({**VIT, "projection_dim": 24}, "CLIP", CROP),
    "convnext": ({**STAGES, "num_stages": 2}, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
    "convnextv2": ({**STAGES, "num_stages": 2}, "ConvNext", {"size": {"shortest_edge": 384}}),
    "deit": (VIT, "DeiT", {"size": {"height": 40, "width": 40}, "crop_size": SQUARE}),
    "dinov2": (VIT, "Bit", CROP),
    "dinov2_with_registers": (VIT, "Bit", CROP),
    "dinov3_convnext": (STAGES, "DINOv3ViT", SQUASH),
    "dinov3_vit": (VIT, "DINOv3ViT", SQUASH),
    "ijepa": (VIT, "ViT", SQUASH),
    "mobilenet_v1": ({"depth_multiplier": 0.25, "initializer_range": 0.4}, "MobileNetV1", CROP),
    "mobilenet_v2": ({"depth_multiplier": 0.25, "initializer_range": 0.3}, "MobileNetV2", CROP),
    "regnet": ({**STAGES, "groups_width": 8}, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
    "resnet": (STAGES, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
    "siglip": ({"vision_config": VIT, "text_config": TEXT}, "Siglip", SQUASH),
    "siglip_vision_model": (VIT, "Siglip", SQUASH),
    "swin": (SWIN, "ViT", SQUASH),
    "swinv2": (SWIN, "ViT", SQUASH),
    "vit": (VIT, "ViT", SQUASH),
    "vit_mae": (VIT, "ViT", SQUASH),
    "vit_msn": (VIT, "ViT", SQUASH),
}


def authors(family, config):
    """Their model, and how they get an image's embedding from it. For a classifier that is its last layer's input."""
    import transformers as hf

    if family in ("clip", "siglip"):
        network = hf.AutoModel.from_config(config)
        return network, lambda pixels: network.get_image_features(pixel_values=pixels).pooler_output
    if family == "clip_vision_model":
        network = hf.CLIPVisionModelWithProjection(config)
        return network, lambda pixels: network(pixel_values=pixels).image_embeds
    if family.startswith(("dino", "siglip")):
        network = hf.AutoModel.from_config(config)
        return network, lambda pixels: network(pixel_values=pixels).pooler_output
    if family == "vit_mae":
        network = hf.AutoModel.from_config(config)

        def unmasked(pixels):
            network.config.mask_ratio = 0.0
            return network(pixel_values=pixels).last_hidden_state[:, 0]

        return network, unmasked
    kind = (
        hf.DeiTForImageClassification if family == "deit" else hf.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    )
    network, seen = kind(config), []
    network.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1)))
    return network, lambda pixels: (network(pixel_values=pixels), seen[-1])[1]


@torch.no_grad()
def check(folder, pixels, embed, tmp_path, plain_transformer):
    """`pixels` is PHOTO as the authors prepare it. The model must also reopen from its own files, and a plain
    transformer must give the same from its lower blocks' tokens."""
    save_model(open_model(f"hf:{folder}"), tmp_path / "saved")
    model = load_model(tmp_path / "saved")
    framed = torch.tensor(frame(PHOTO, model.config.framing))[None]
    ours = (framed.permute(0, 3, 1, 2) - model.mean) / model.std
    assert ours.shape == pixels.shape and ((ours - pixels) * model.std).abs().mean() < 1.5  # In grey levels.
    expected = embed(ours)
    assert expected.std() > 1e-4
    torch.testing.assert_close(model.features(framed, CPU), expected, atol=1e-4 * expected.abs().max(), rtol=1e-3)
    assert (token_shape(model, 1) is not None) == plain_transformer


@pytest.mark.parametrize("family", hubs.FAMILIES)
def test_a_transformers_family_gives_its_authors_embedding_and_preprocessing(family, tmp_path):
    import transformers as hf

    torch.manual_seed(0)
    settings, kind, view = FAMILIES[family]
    network, embed = authors(family, hf.AutoConfig.for_model(family, **settings))
    processor = getattr(hf, f"{kind}ImageProcessor")(**view)
    for part in (network.eval(), processor):
        part.save_pretrained(tmp_path / "hub")
    pixels = processor(PHOTO, return_tensors="pt").pixel_values
    check(tmp_path / "hub", pixels, embed, tmp_path, "patch_size" in settings.get("vision_config", settings))


@pytest.mark.parametrize("resize", ["shortest", "squash"])
def test_open_clips_format(resize, tmp_path):
    import open_clip
    from safetensors.torch import save_file

    vision = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
    config = {
        "embed_dim": 24,
        "quick_gelu": True,
        "vision_cfg": vision,
        "text_cfg": {"width": 8, "heads": 2, "layers": 1},
    }
    network, view = open_clip.CLIP(**config).eval(), {"mean": [0.4, 0.5, 0.6], "std": [0.2] * 3, "resize_mode": resize}
    save_file(network.state_dict(), tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": view}))
    check(tmp_path, open_clip.image_transform(32, False, **view)(PHOTO)[None], network.encode_image, tmp_path, True)


@pytest.mark.parametrize(("name", "crop_mode"), [("resnet", "center"), ("resnet", "squash"), ("vit", "center")])
def test_timms_format(name, crop_mode, tmp_path):
    import timm

    view = {"input_size": (3, 32, 32), "crop_pct": 0.8, "crop_mode": crop_mode}
    network = timm.create_model(f"test_{name}", pretrained_cfg_overlay=view).eval()
    timm.models._hub.save_for_hf(network, tmp_path / "hub", safe_serialization=True)
    pixels = timm.data.create_transform(**timm.data.resolve_data_config(model=network))(PHOTO)[None]

    def embed(x):
        return network.forward_head(network.forward_features(x), pre_logits=True)

    check(tmp_path / "hub", pixels, embed, tmp_path, name == "vit")


def test_other_families_and_gated_models_are_refused_with_the_reason(tmp_path, monkeypatch):
    import huggingface_hub

    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(PcocError, match="is a detr model.*dinov2"):
        open_model(f"hf:{tmp_path}")

    def refuse(*_):
        raise OSError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(PcocError, match="gated model. Accept its terms"):
        open_model("hf:owner/gated")


def real_images(real_data, framing):
    import pyarrow.parquet as pq

    from pipeline.images.decoding import decode

    columns = [pq.read_table(real_data / name)["image"] for name in ("plankton/val.parquet", "grocery/earlier.parquet")]
    return np.stack(
        [frame(decode(column[i].as_py()["bytes"]), framing) for column in columns for i in range(0, 900, 150)]
    )


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_the_fast_path_is_close_to_float32_and_does_not_depend_on_the_batch(hub, real_data, name):
    model = open_model(hub(name))
    images = real_images(real_data, model.config.framing)
    exact, fast = (
        Embedder.serving(model, ComputeSettings(device="cpu", precision=precision, keep_freed_memory=False)).runners[0]
        for precision in ("float32", "bf16")
    )
    together = fast.pixels([images])
    assert 0.999 <= cosine_similarity(together, exact.pixels([images])).min() < 0.999999
    assert cosine_similarity(together[5:7], fast.pixels([images[5:6], images[6:7]])).min() > 0.9999


def test_a_large_jpeg_is_decoded_small_to_predict_and_in_full_to_teach(hub, monkeypatch):
    from pipeline.model import embedder

    noise = np.random.default_rng(0).normal(0, 6, (2000, 3000, 1))
    file = encoded(
        Image.fromarray((PHOTO.resize((3000, 2000), 3) + noise).clip(0, 255).astype(np.uint8)), "JPEG", quality=90
    )
    sizes, framed = [], embedder.frame
    monkeypatch.setattr(embedder, "frame", lambda image, framing: sizes.append(image.size) or framed(image, framing))
    recognizer = Recognizer.load(hub("facebook/dinov2-small"), framing="crop", precision="float32")
    assert recognizer.teach([file], ["a"]) == 1
    recognizer.predict([file])
    assert sizes == [(3000, 2000), (750, 500)]


def test_the_private_names_that_we_guard_still_exist():
    """Their loss costs only speed, so nothing else would notice it."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from pipeline.distributed.episode_stream import Rest

    assert DataParallelTrainer.fit and Rest.__base__.on_execution_step
    assert torch.cpu._is_avx512_bf16_supported and torch.cpu._is_amx_tile_supported
