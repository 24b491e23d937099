"""anomalib's PatchCore on its defaults, with the good parts and the scored images of `benchmarks.inspection`.

It needs `pip install anomalib`. With glibc's allocator, anomalib's coreset takes over 20 GiB, so run it with
LD_PRELOAD=libtcmalloc_minimal.so.4.
"""

import argparse
import time

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.inspection import Row, drawn, halves, on_the_defect
from pipeline.console import say
from pipeline.images.decoding import decode


@torch.no_grad()
def main() -> None:
    from anomalib.models import Patchcore

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    peer = Patchcore()
    figures = []
    taught, scored = halves(options.file)
    model = peer.model

    def batches(rows: list[Row]) -> list[torch.Tensor]:
        pixels = [torch.from_numpy(np.array(decode(row["image"]))).permute(2, 0, 1) / 255 for row in rows]
        return list(torch.stack([peer.pre_processor.transform(image) for image in pixels]).split(8))

    for seed in range(options.draws):
        model.train()
        for batch in batches(drawn(taught, seed)[0]):
            model(batch)
        model.subsample_embedding(peer.coreset_sampling_ratio)
        model.eval()
        began = time.perf_counter()
        found = [model(batch) for batch in batches(scored)]
        rate = len(scored) / (time.perf_counter() - began)
        maps = torch.cat([one.anomaly_map for one in found])[:, 0]
        auroc = roc_auc_score([row["label"] != "good" for row in scored], torch.cat([one.pred_score for one in found]))
        peaks = [on_the_defect(heat.numpy(), row) for heat, row in zip(maps, scored, strict=True) if row["mask"]]
        figures.append((auroc, np.mean(peaks), rate))
    say("AUROC {:.3f}, peak on the defect {:.3f}, {:.1f} images a second.".format(*np.array(figures).mean(0)))


if __name__ == "__main__":
    main()
