"""A worker's peak memory and speed on the paper's largest task, with and without chunks. It needs 20 GiB."""

from benchmarks.harness import in_process
from pipeline.console import table


def main() -> None:
    rows = []
    for backbone, steps in (("conv4", 4), ("resnet12", 1)):
        runs = {
            size: in_process("bare", steps=steps, images=900, backbone=backbone, chunk_size=size) for size in (None, 32)
        }
        for size, found in runs.items():
            slower = runs[None]["rate"] / found["rate"]
            rows.append(
                [backbone, str(size), f"{found['peak_gib']:.2f}", f"{900 / found['rate']:.1f}", f"{slower:.2f}"]
            )
    table(["backbone", "chunk_size", "peak GiB", "s a step", "time ratio"], rows)


if __name__ == "__main__":
    main()
