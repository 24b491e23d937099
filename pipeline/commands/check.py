"""Scores a recogniser on labelled images, or with none looks for mistakes in what it was taught."""

import numpy as np

from pipeline.commands.opening import list_for, open_recognizer
from pipeline.commands.settings import Check
from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.evaluation.check import check_scores, inspection_scores
from pipeline.guard import claim_file
from pipeline.inspection.predictor import Inspection
from pipeline.knowledge.embedding import readable
from pipeline.reports.check import show_audit, show_escapes, show_scores
from pipeline.reports.pictures import write_suspects
from pipeline.reports.sorted_folders import claim_new_folder
from pipeline.sources.names import class_names, notes_on_names


def run(config: Check) -> None:
    recognizer = open_recognizer(config.recognizer, config)
    predictor = recognizer.predictor()
    knowledge = predictor.knowledge
    inspection = predictor if isinstance(predictor, Inspection) else None
    plot = claim_file(config.plot, "--plot", (".png",)) if config.plot else None
    if plot and not inspection:
        raise PcocError("--plot draws escapes against false alarms, which needs good parts. See `pcoc teach --good`.")
    if config.overlays and (config.source or not inspection):
        raise PcocError("--overlays shows what is wrong with taught good parts. It needs those, and takes no SOURCE.")
    overlays = claim_new_folder(config.overlays, [], "--overlays") if config.overlays else None
    if config.source is None:
        show_audit(predictor.audit(), config.format)
        if inspection:
            if overlays:
                write_suspects(overlays, recognizer, inspection)
            threshold = inspection.threshold
            show_escapes(threshold, threshold.good, threshold.defective, plot, config.format)
        return

    listing = list_for(recognizer, config.source, config)
    names = class_names(listing.labels, knowledge.labels, config.exact_names)
    for note in notes_on_names(names):
        warn(note)
    labels = []
    images = []
    for item, found in readable(recognizer.look(listing, predictor), len(listing)):
        labels.append(names[item.label])
        images.append(found)
    classes, measures = check_scores(np.array(labels, object), predictor.predict(images), set(knowledge.labels))
    if inspection:
        scores = inspection.scores(images)
        bad = np.array([not (label in knowledge.numbers and knowledge.classes[label].good) for label in labels])
        show_scores(classes, inspection_scores(inspection.threshold, scores, bad) + measures, config.format)
        show_escapes(inspection.threshold, scores[~bad], scores[bad], plot, config.format)
    else:
        show_scores(classes, measures, config.format)
    if taught := sum(knowledge.example_of(image) is not None for image in images):
        warn(f"{taught:,} of these images were taught, so the scores are too good. Check on other images.")
