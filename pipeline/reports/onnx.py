"""A recogniser as one ONNX graph, from framed pixels to probabilities."""

import json
import logging
import tempfile
import warnings
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.guard import claim_folder
from pipeline.knowledge.classifier import Classifier
from pipeline.model.compute import Compute
from pipeline.model.network import Model, side_by_side
from pipeline.schema import Framing

ONE_FILE_BYTES = 1536 * 2**20  # Protobuf cannot hold 2 GiB.
_COMPUTE = Compute(torch.device("cpu"), channels_last=False)


def framings(model: Model) -> dict[str, Framing]:
    """Of each input, by the ending of its name: `images`, and for a further backbone `images_2`."""
    parts = model.config.each_part
    return {f"_{number}" if number > 1 else "": part.framing for number, part in enumerate(parts, 1)}


class _Graph(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        model = classifier.taught.model.cpu()
        self.parts = nn.ModuleList(model.parts())
        self.layers = nn.ModuleList([classifier.taught.output, model.served, model.head])
        for part in self.parts:
            part.built(_COMPUTE)  # type: ignore[operator]
        self.classify = classifier.classify
        self.classify(torch.zeros(1, model.config.width))  # What it computes once must not be traced.

    def forward(self, images: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        features = [part.encode(own, _COMPUTE) for part, own in zip(self.parts, images, strict=True)]  # type: ignore[operator]
        verdicts = self.classify(side_by_side(features))
        probabilities = verdicts.probabilities.float()
        return verdicts.label, probabilities[:, -1], probabilities[:, :-1]


def export_onnx(classifier: Classifier, file: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise PcocError("ONNX export needs pcoc's extra: pip install '.[onnx]'")
    inputs = framings(classifier.taught.model)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Graph(deepcopy(classifier)).eval(),  # A copy, since the recogniser's own model may be on a GPU.
            ([torch.zeros(2, own.size, own.size, 3, dtype=torch.uint8) for own in inputs.values()],),
            input_names=[f"images{ending}" for ending in inputs],
            output_names=["label", "p_novel", "probabilities"],
            dynamic_shapes=([{0: torch.export.Dim("batch")}] * len(inputs),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props["labels"] = json.dumps(classifier.taught.labels)
    program.model.metadata_props.update({f"framing{ending}": own.model_dump_json() for ending, own in inputs.items()})
    if intake := classifier.taught.model.config.intake:
        program.model.metadata_props["intake"] = intake.model_dump_json()
        warn(
            f"Trim and scale the images before you frame them, as the model's `intake` says: {intake.model_dump_json()}"
        )
    size = sum(value.const_value.nbytes for value in program.model.graph.initializers.values() if value.const_value)
    large = size > ONE_FILE_BYTES
    beside = [f"{file.name}.data"] if large else []
    claim_folder(file.parent, beside)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export") as draft:
        program.save(Path(draft, file.name), external_data=large)
        for name in [*beside, file.name]:
            Path(draft, name).replace(file.with_name(name))
    if large:
        warn(f"The weights are too large for one ONNX file. Keep {beside[0]} beside it.")
