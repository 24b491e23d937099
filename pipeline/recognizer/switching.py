"""Moves what a recogniser knows to another model. No label is ever lost on the way."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.console import progress, some, warn
from pipeline.errors import MissingImages
from pipeline.images.decoding import Copy
from pipeline.knowledge.embedding import embed_items, readable
from pipeline.knowledge.examples import Examples, with_features
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.words import with_words_read
from pipeline.model.embedder import Embedded, Embedder
from pipeline.recognizer.storage.pictures import PictureStore
from pipeline.recognizer.storage.rows import Vectors
from pipeline.sources.listing import list_images


def vectors_in(knowledge: Knowledge, images: Iterable[str]) -> Vectors:
    """Of those of these images that it has features for."""
    held = (knowledge.examples.by_id.get(image) or knowledge.separate.by_id.get(image) for image in images)
    return {own[0].id: (own[0].features, own[0].pixels) for own in held if own}


@dataclass(frozen=True)
class Mover:
    embedder: Embedder  # Of the model that the knowledge has, or is to have.
    pictures: PictureStore

    def _filled(self, examples: Examples, known: Vectors, among: Collection[str] | None) -> Examples:
        wanted = {image: held for image, held in examples.missing.items() if among is None or image in among}
        found = {image: with_features(held, *known[image]) for image, held in wanted.items() if image in known}
        unknown = [held[0] for image, held in wanted.items() if image not in known]
        results = progress(
            embed_items(self.embedder, self.pictures.items(unknown), Examples()), len(unknown), "Embedded"
        )
        for example, (item, one) in zip(unknown, results, strict=True):
            if isinstance(one, Embedded):
                content = example.content or (None if isinstance(item.content, Copy) else one.content)
                held = tuple(replace(own, content=content) for own in wanted[example.id])
                found[example.id] = with_features(held, one.features, one.hash)
        return examples.updated({image: found[image] for image in wanted if image in found})

    def with_features(self, knowledge: Knowledge, known: Vectors, among: Collection[str] | None = None) -> Knowledge:
        """Its images that lack features, or those `among` these, take the `known` ones or are embedded if found."""
        examples = self._filled(knowledge.examples, known, among)
        return replace(knowledge, examples=examples, separate=self._filled(knowledge.separate, known, among))

    def _with_unlabelled_again(self, knowledge: Knowledge) -> Knowledge:
        folder = knowledge.settings.unlabelled_from
        if not (folder and Path(folder).is_dir()) or knowledge.base:
            warn("The unlabelled images are not at hand. Give them again with `pcoc teach RECOGNIZER --unlabelled`.")
            return knowledge
        listing = list_images([folder])
        found = readable(embed_items(self.embedder, listing, knowledge.examples), len(listing))
        return knowledge.with_unlabelled([one for _, one in found])

    def moved(
        self, old: Knowledge, new: Knowledge, known: Vectors, needed: Iterable[str], leave_out: bool
    ) -> Knowledge:
        """Completes `new`, which is `old` for the other model. `needed` are the classes that must stay known."""
        new = self.with_features(with_words_read(new, self.embedder), known)
        lost = [e.name for e in old.examples if e.id in new.examples.missing]
        lost += [e.name for e in old.separate if e.id in new.separate.missing]
        lost += [f"all of the base class {name}" for name in needed if name not in new.labels]
        lost += [f"{name}, which has only a name" for name in old.only_named if name not in new.labels]
        if lost and not leave_out:
            raise MissingImages(lost)
        if lost:
            warn(f"Left out {len(lost):,}, whose labels are kept for another switch: {some(lost, 10)}.")
        if new.settings.calibrate_on == "validation" and not new.trained:
            warn("This model has no validation tasks, so it is calibrated on the taught images.")
            new = new.with_settings(calibrate_on=None)
        if new.settings.finetuning or new.finetuned:
            new = new.adapted()
        if old.unlabelled and not new.unlabelled:
            new = self._with_unlabelled_again(new)
        return new.calibrated()
