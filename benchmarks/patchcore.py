"""anomalib's PatchCore on its defaults, with the good parts and the scored images of `benchmarks.inspection`.

Each draw times it and `Recognizer.predict` in turn, from the files' bytes. It needs `pip install anomalib`. With
glibc's allocator, anomalib's coreset takes over 20 GiB, so run it with LD_PRELOAD=libtcmalloc_minimal.so.4.
"""

import argparse
import os
import time
from multiprocessing import get_context

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.generated import DINO
from benchmarks.inspection import Row, drawn, halves, peaks_on_defects, taught
from pipeline import Recognizer
from pipeline.console import say
from pipeline.images.decoding import decode


def _our_rate(lesson: list[Row], rows: list[Row]) -> float:
    recognizer = taught(Recognizer.load(DINO).knowledge, lesson)
    recognizer.predict(rows[0]["image"])
    began = time.perf_counter()
    recognizer.predict([row["image"] for row in rows])
    return len(rows) / (time.perf_counter() - began)


@torch.no_grad()
def main() -> None:
    from anomalib.models import Patchcore

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    peer = Patchcore()
    model = peer.model
    os.environ.pop("LD_PRELOAD", None)  # OpenVINO crashes under tcmalloc, so pcoc gets a process without it.
    pool, scored = halves(options.file)
    figures = []

    def batches(rows: list[Row]) -> list[torch.Tensor]:
        pixels = [torch.from_numpy(np.array(decode(row["image"]))).permute(2, 0, 1) / 255 for row in rows]
        return list(torch.stack([peer.pre_processor.transform(image) for image in pixels]).split(8))

    for seed in range(options.draws):
        goods, defects = drawn(pool, seed)
        model.train()
        for batch in batches(goods):
            model(batch)
        model.subsample_embedding(peer.coreset_sampling_ratio)
        model.eval()
        began = time.perf_counter()
        found = [model(batch) for batch in batches(scored)]
        rate = len(scored) / (time.perf_counter() - began)
        maps = torch.cat([one.anomaly_map for one in found])[:, 0].numpy()
        auroc = roc_auc_score([row["label"] != "good" for row in scored], torch.cat([one.pred_score for one in found]))
        with get_context("spawn").Pool(1) as process:
            ours = process.apply(_our_rate, (goods + defects, scored))
        figures.append((auroc, peaks_on_defects(list(maps), scored), rate, ours / rate))
    summary = "AUROC {:.3f}, peak on the defect {:.3f}, {:.1f} images a second. pcoc is {:.2f} times as fast."
    say(summary.format(*np.array(figures).mean(0)))


if __name__ == "__main__":
    main()
