"""A Ray worker's peak memory and speed on the paper's largest task, with and without chunks. It needs 20 GiB."""

import statistics

from benchmarks.job import scratch_store, through_the_job
from pipeline.console import say, table

# Backbone, chunk size, ways without chunks, rounds, steps, and how many of them warm up. Without chunks ResNet-12
# would keep 24 GiB of float32 activations, so its time an image is taken on a smaller task.
CASES = (("conv4", 32, 40, 2, 8, 4), ("resnet12", 16, 2, 1, 3, 1))


def main() -> None:
    rows = []
    with scratch_store() as store:
        for backbone, size, plain_ways, rounds, steps, warm_up in CASES:
            flags = f"--backbone {backbone} --min-shot 10 --max-shot 10 --n-query 10 --n-novel 10"
            flags += " --val-images 20 --fit-images 1"
            runs: dict[tuple[int, str], list[dict[str, float]]] = {
                (40, f"--chunk-size {size}"): [],
                (plain_ways, ""): [],
            }
            for _ in range(rounds):
                for (ways, chunks), found in runs.items():
                    found.append(through_the_job(store, f"{flags} --n-way {ways} {chunks}", steps, warm_up))
                    say(f"{backbone} {chunks}: {found[-1]['rate']:.1f} images/s, {found[-1]['peak_gib']:.2f} GiB")
            rates = [statistics.median(run["rate"] for run in found) for found in runs.values()]
            for ((ways, chunks), found), rate in zip(runs.items(), rates, strict=True):
                peak = max(run["peak_gib"] for run in found)
                cells = [str(20 * ways + 100), f"{peak:.2f}", f"{rate:.1f}", f"{rates[-1] / rate:.2f}"]
                rows.append([f"{backbone} {chunks}", *cells])
    table(["", "images", "peak GiB", "images/s", "time ratio"], rows)


if __name__ == "__main__":
    main()
