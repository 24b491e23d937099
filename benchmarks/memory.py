"""A Ray worker's peak memory on the paper's largest task, 900 images at 84 px, when it is embedded in chunks."""

from benchmarks.harness import config
from benchmarks.job import scratch_store, through_the_job
from pipeline.console import say

TASK = f"--n-way 40 --n-novel 10 --max-shot 10 --n-query 10 --val-images 20 {config(min_shot=10, fit_images=1)}"


def main() -> None:
    with scratch_store() as store:
        for flags in ("--backbone conv4", "--backbone conv4 --chunk-size 32", "--backbone resnet12 --chunk-size 16"):
            found = through_the_job(store, f"{TASK} --precision bf16 {flags}", 2 if "resnet" in flags else 8, warm_up=1)
            say(f"{flags}: {found['peak_gib']:.1f} GiB, {found['rate']:.0f} images/s")


if __name__ == "__main__":
    main()
