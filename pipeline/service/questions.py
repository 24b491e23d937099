"""What a reviewer is asked before an action that may not mean what they meant."""

from collections.abc import Collection, Mapping
from typing import Any

from pipeline.console import printable, some
from pipeline.counting.answers import cannot_tell, says_new
from pipeline.errors import PcocError
from pipeline.knowledge.marks import Statement
from pipeline.knowledge.state import Knowledge
from pipeline.service import messages as m
from pipeline.sources.names import check_name, misspelt, spelled

Options = dict[str, dict[str, Any]]  # By its text, the fields of each choice.


class Question(PcocError):
    """Each choice has the fields to change before the action is sent again."""

    def __init__(self, text: str, choices: Options) -> None:
        super().__init__(text)
        self.choices = [{"text": printable(text), "fields": fields} for text, fields in choices.items()]


def names_in_use(knowledge: Knowledge) -> list[str]:
    """The classes, and the kinds that only checks have named."""
    answers = {knowledge.marked_as(image, "checked") or "?" for image in knowledge.marks}
    kinds = [name for name in answers if not (says_new(name) or cannot_tell(name))]
    return sorted({*knowledge.labels, *kinds}, key=str.casefold)


def _spelled_in_use(knowledge: Knowledge, asked: m.NamingAction, otherwise: str) -> str:
    """`otherwise` is the choice that keeps a name as it was typed, with {} for the name."""
    check_name(asked.label)
    names = names_in_use(knowledge)
    label = spelled(asked.label, names)
    choices: Options
    now = knowledge.classes.names.get(asked.class_id or "", label)
    if now != label:
        anew = {"class_id": None, "exact": True}
        choices = {f"Use {now}": {"label": now}, f"Use {label}, as another class": anew}
        raise Question(f"The class {label!r} has meanwhile been renamed or merged, and is now {now!r}.", choices)
    if not asked.exact and (near := misspelt(label, names)):
        choices = {f"Use {name}": {"label": name} for name in near}
        choices[otherwise.format(label)] = {"exact": True}
        what = "a class" if near[0] in knowledge.numbers else "a check of"
        raise Question(f"There is {what} {near[0]!r} already. Is {label!r} the same?", choices)
    return label


def meant_class(knowledge: Knowledge, asked: m.NamingAction) -> str:
    """The name of the class that the reviewer meant, or a question."""
    return _spelled_in_use(knowledge, asked, "Make a class {}")


def meant_answer(knowledge: Knowledge, asked: m.NamingAction) -> str:
    """The same for a check. A name that is no class counts as a new kind, so it is asked about the first time."""
    if cannot_tell(asked.label) or (says_new(asked.label) and asked.label not in knowledge.numbers):
        return "cannot tell" if cannot_tell(asked.label) else asked.label.casefold()
    untaught = "{} is a kind that was not taught"
    label = _spelled_in_use(knowledge, asked, untaught)
    if not asked.exact and label not in names_in_use(knowledge):
        raise Question(f"There is no class {label!r}.", {untaught.format(label): {"exact": True}})
    return label


def _news(knowledge: Knowledge, others: Mapping[str, Statement], names: str) -> str:
    who = " and ".join(sorted({one.by for one in others.values() if one.by})) or "Someone"
    labels = sorted({knowledge.classes.names[one.class_id or ""] for one in others.values()})
    return f"{who} has meanwhile {next(iter(others.values())).said} {names} as {some(labels)}."


def _seen(asked: m.ImagesAction, others: Mapping[str, Statement]) -> dict[str, Any]:
    return {"was": asked.was | {image: one.class_id for image, one in others.items()}}


def unseen(
    knowledge: Knowledge, asked: m.ImagesAction, standing: Mapping[str, Collection[Statement]], label: str | None
) -> dict[str, Statement]:
    """Of the `standing` answers on each image, those that are neither this label nor what the reviewer saw."""
    names = knowledge.classes.names
    found = {}
    for image, answers in standing.items():
        expected = {label, names.get(asked.was.get(image, ""))}
        if answers and not any(names[one.class_id or ""] in expected for one in answers):
            found[image] = list(answers)[-1]
    return found


def about_replacing(
    knowledge: Knowledge, asked: m.ImagesAction, others: Mapping[str, Statement], names: str, label: str | None
) -> Question:
    """`names` are those of the images' files."""
    choices: Options = {}
    if rest := [image for image in asked.ids if image not in others]:
        choices[f"Keep those, and go on with the other {len(rest):,}"] = {"ids": rest}
    choices[f"Replace with {label}" if label else "Remove them all the same"] = _seen(asked, others)
    return Question(_news(knowledge, others, names), choices)


def about_dropping(
    knowledge: Knowledge, asked: m.Decision, others: Mapping[str, Statement], names: str, label: str
) -> Question:
    choices = {
        f"Leave them in {label}": {"dropped": [image for image in asked.dropped if image not in others]},
        f"Take them out of {label}": _seen(asked, others),
    }
    return Question(f"{_news(knowledge, others, names)} You clicked them out.", choices)
