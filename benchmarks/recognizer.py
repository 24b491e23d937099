"""What the head adds to DINOv2's time with 10,000 classes, and the cost of teaching as a recogniser grows."""

import torch
from PIL import Image

from benchmarks.harness import seconds
from pipeline import Recognizer
from pipeline.console import say
from pipeline.recognition.memory import Example, Memory


def main() -> None:
    memory = Memory.load("hf:facebook/dinov2-small")
    recognizer, shades = Recognizer(memory), iter(range(256))

    def image() -> Image.Image:
        return Image.new("RGB", (256, 256), (next(shades), 0, 0))

    extract, spent = memory.extract, []

    def timed(images: list) -> torch.Tensor:
        found: list[torch.Tensor] = []
        spent.append(seconds(lambda: found.append(extract(images)), 1))
        return found[0]

    memory.extract = timed  # type: ignore[method-assign]

    def beside_backbone(call: object) -> tuple[float, float]:
        """Median seconds in the backbone, and in everything else."""
        totals = torch.tensor([seconds(call, 1) for _ in range(15)])  # type: ignore[arg-type]
        backbone = torch.tensor(spent[-15:])
        return backbone.median().item(), (totals - backbone).median().item()

    for classes in (10, 1000, 10_000):
        # Random features stand in for the thousands of images, which would only take long to embed.
        more = range(len(recognizer.labels), classes)
        memory.learn({(f"class {k}", str(k)): Example(torch.randn(384), None) for k in more})
        _, teaching = beside_backbone(lambda: recognizer.teach([image()], ["class 0"]))
        backbone, rest = beside_backbone(lambda: recognizer.predict([image()]))
        say(
            f"{classes:>6,} classes: DINOv2 {1000 * backbone:.0f} ms; the rest of predict {1000 * rest:.1f} ms "
            f"({rest / backbone:.1%}); the rest of teach {1000 * teaching:.1f} ms"
        )


if __name__ == "__main__":
    main()
