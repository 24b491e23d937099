"""How an untrained DINOv2 recogniser keeps its promises, over draws of 10 classes x 5 taught images."""

import argparse

import numpy as np
import torch

from pipeline import Recognizer
from pipeline.console import table
from pipeline.evaluation import curves
from pipeline.model.network import create_model
from pipeline.model.settings import EncoderSettings
from pipeline.recognition.memory import Example, Memory
from pipeline.runs.embedding import features
from pipeline.runs.inputs import open_data, storage_root
from pipeline.stages.settings import Evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, help="The most a class.")
    parser.add_argument("--crop-fraction", type=float)
    options, config = parser.parse_args(), Evaluate()
    model = create_model(EncoderSettings(backbone="hf:facebook/dinov2-small", crop_fraction=options.crop_fraction))
    store = open_data(options.data, config, storage_root(None), no_ray=True)
    classes = store.classes(options.split).first(options.images)
    embedded, rng, rows = features(model, store, options.split, classes, config), np.random.default_rng(0), []
    classes = classes.compact()
    for _ in range(200):
        chosen = rng.choice(len(classes), 15, replace=False)
        picks = np.array([classes.starts[k] + rng.choice(classes.counts[k], 15, replace=False) for k in chosen])
        memory = Memory(model)
        memory.learn({(str(k), str(row)): Example(embedded[row], None) for k in range(10) for row in picks[k, :5]})
        Recognizer(memory).calibrate(false_alarms=0.05, novel_rate=1 / 3)
        probabilities, said = map(torch.Tensor.numpy, memory.classify(embedded[picks[:, 5:].ravel()]))
        truth = np.arange(15).repeat(10)
        novel, right = truth >= 10, probabilities[:, :10].argmax(1) == truth
        auroc = curves.auroc(*curves.weights(probabilities[:, 10], novel))
        rows.append(
            [
                (said[~novel] < 0).mean(),
                (said[novel] < 0).mean(),
                right[~novel].mean(),
                auroc,
                probabilities[:, 10].mean(),
            ]
        )
    names = ["false alarms, set for 0.05", "new images found", "known_accuracy", "AUROC", "mean p_novel, truly 0.333"]
    table(
        ["measure", "mean", "sd over draws"],
        [[n, f"{c.mean():.3f}", f"{c.std():.3f}"] for n, c in zip(names, np.array(rows).T, strict=True)],
    )


if __name__ == "__main__":
    main()
