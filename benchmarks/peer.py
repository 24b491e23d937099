"""easyfsl's prototypical network, trained as its own tutorial does, on our network and our images."""

import io
from collections.abc import Iterator
from typing import Any

import torch
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from benchmarks.harness import answer, rate
from pipeline.locations import Location
from pipeline.model.backbones import Conv4
from pipeline.store.store import Store

# easyfsl 1.5 passes `data_source`, which torch's Sampler no longer takes and never used.
Sampler.__init__ = lambda self, data_source=None: None  # type: ignore[method-assign, misc]


class Photos(Dataset[Any]):
    """The training split's files, in memory, with the crops, mirrors and colours of `--augment photos`."""

    def __init__(self, store: Store) -> None:
        classes = store.classes("train")
        self.files = dict(store.read("train", classes.rows()))
        self.labels = classes.labels().tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(84, (0.45, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.3, 0.3, 0.3),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(io.BytesIO(self.files[row])).convert("RGB")), self.labels[row]

    def get_labels(self) -> list[int]:
        return self.labels


def measure(store: str, steps: int, warm_up: int, loaders: int, device: str, ways: int = 40) -> dict[str, float]:
    photos = Photos(Store.open(Location.of(store)))
    # It has no novel classes, so a fifth more ways make up the images of ours. Loaders stay busy to the end.
    sampler = TaskSampler(photos, n_way=ways * 6 // 5, n_shot=5, n_query=10, n_tasks=steps + 100)
    loader = DataLoader(
        photos,
        batch_sampler=sampler,
        num_workers=loaders,
        pin_memory=device == "cuda",
        collate_fn=sampler.episodic_collate_fn,
    )
    model = PrototypicalNetworks(Conv4()).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> Iterator[int]:
        for _, (support, labels, query, targets, _) in zip(range(steps), loader, strict=False):
            optimizer.zero_grad()
            model.process_support_set(support.to(device), labels.to(device))
            loss = torch.nn.functional.cross_entropy(model(query.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
            loss.item()
            yield len(support) + len(query)

    return {"rate": rate(train(), warm_up)}


if __name__ == "__main__":
    answer(measure)
