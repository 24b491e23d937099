"""A Ray worker's peak memory and speed on the paper's largest task, with and without chunks. It needs 22 GiB."""

import statistics

from benchmarks.job import LARGEST_TASK, scratch_store, through_the_job
from pipeline.console import say, table

# Backbone, chunk size, rounds, steps, and how many of them warm up.
CASES = (("conv4", 32, 3, 7, 2), ("resnet12", 16, 1, 2, 1))


def main() -> None:
    rows = []
    with scratch_store() as store:
        for backbone, size, rounds, steps, warm_up in CASES:
            flags = f"{LARGEST_TASK} --backbone {backbone} --val-images 20 --fit-images 1"
            runs: dict[str, list[dict[str, float]]] = {f"--chunk-size {size}": [], "": []}
            for _ in range(rounds):
                for chunks, found in runs.items():
                    found.append(through_the_job(store, f"{flags} {chunks}", steps, warm_up))
                    say(f"{backbone} {chunks}: {900 / found[-1]['rate']:.1f} s, {found[-1]['peak_gib']:.2f} GiB")
            times = {chunks: statistics.median(900 / run["rate"] for run in found) for chunks, found in runs.items()}
            for chunks, found in runs.items():
                peak, time = max(run["peak_gib"] for run in found), times[chunks]
                rows.append([f"{backbone} {chunks}", f"{peak:.2f}", f"{time:.1f}", f"{time / times['']:.2f}"])
    table(["", "peak GiB", "s a step", "time ratio"], rows)


if __name__ == "__main__":
    main()
