"""Gives every class to exactly one of train, val and test."""

from pipeline.console import some
from pipeline.locations import digest
from pipeline.sources.names import near_twins
from pipeline.sources.settings import SPLITS, SourceSettings

TOO_FEW = "With this few classes, skip training: `pcoc teach best FOLDER --out RECOGNIZER`."
MIN_CLASSES = 3  # Two known classes and a novel one.


def assign_splits(found: dict[str, set[str | None]], settings: SourceSettings) -> tuple[dict[str, str], list[str]]:
    """From the splits in which the source has each class (None: in no split), to its split here, and notes."""
    notes = near_twins(found)
    named = {split for splits in found.values() for split in splits}
    shared = sorted(name for name, splits in found.items() if len(splits) > 1)
    if shared:
        notes.append(
            f"The source's splits share {len(shared)} classes ({some(shared)}). Few-shot splits must not, "
            "so all images were pooled and split again by class."
        )
    keep = not shared and len(named) > 1
    assigned = {name: (next(iter(splits)) or "train") if keep else "train" for name, splits in found.items()}
    # Ordered by a hash of the name, so that a few new classes move few others to another split.
    pool = sorted((name for name, split in assigned.items() if split == "train"), key=digest)
    shares = {"test": settings.test_share, "val": settings.val_share}
    missing = {split: share for split, share in shares.items() if share and split not in assigned.values()}
    settings.warn_idle(
        "since the source has that split", *(f"{split}_share" for split in shares if split in assigned.values())
    )
    sizes = {split: max(MIN_CLASSES, round(share * len(pool))) for split, share in missing.items()}
    reserve = MIN_CLASSES if sum(shares.values()) < 1 else 0
    if len(pool) < MIN_CLASSES * len(sizes) + reserve:
        if sizes:
            notes.append(f"{len(pool)} classes are too few to make a {' and a '.join(sizes)} split. {TOO_FEW}")
        return assigned, notes
    while sum(sizes.values()) > len(pool) - reserve:
        sizes[max(sizes, key=sizes.__getitem__)] -= 1
    for split, size in sizes.items():
        assigned.update(dict.fromkeys(pool[:size], split))
        pool = pool[size:]
    if keep and sizes:
        made = " and ".join(split for split in SPLITS if split in sizes)
        notes.append(f"The source has no {made} split, so some of its training classes now serve as one.")
    return assigned, notes
