"""What users choose about the search for the head's values."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pipeline.episodes.settings import DomainSettings
from pipeline.model.settings import HeadSettings
from pipeline.schema import FILE_ONLY

MetricName = Literal[
    "nll",
    "ece",
    "accuracy",
    "known_accuracy",
    "auroc",
    "h_measure",
    "aupr",
    "fpr95",
    "grouped",
    "found_at_5",
    "novel_ece",
]
ProtocolName = Literal[
    "inbox_varied",
    "inbox",
    "inbox_lopsided",
    "inbox_long_tail",
    "varied",
    "open_set",
    "long_tail",
    "incremental",
    "incremental_frozen",
]
HEAD_VALUES = tuple(HeadSettings.model_fields)


def _as_range(value: Any) -> Any:
    ends = value.split(":") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    return ends * 2 if len(ends) == 1 else ends


Range = Annotated[tuple[float, float], BeforeValidator(_as_range)]


class SearchSettings(DomainSettings):
    """A head value is pinned by a number, as in --alpha 0.5, and given a range as in --alpha 0.1:0.9."""

    trials: int | None = Field(default=None, ge=1, le=10_000)
    """Default: 60 on inboxes, 8 with --mode retrain, and otherwise 200."""
    parallel: int | None = Field(default=None, ge=1, le=4096)
    """The most trials at once. With 1, --seed fixes the whole search. Default: up to 8."""
    mode: Literal["rescore", "retrain"] = "rescore"
    """rescore keeps the encoder. retrain meta-trains the model further in each trial."""
    search: Literal["all", "paper"] = "all"
    """paper searches only α, β and Σε."""
    objective: MetricName = "nll"
    """The validation metric to improve. With --protocol inbox the default is grouped."""
    protocol: ProtocolName = "inbox_varied"
    """The inboxes search the served head, by the mean of predict's and discover's answers. The others search the
    paper's head, and the default is varied with --mode retrain or for an I-PCOC model."""
    max_accuracy_loss: Annotated[float, FILE_ONLY] = Field(default=0.005, ge=0, le=1)
    """How much known_accuracy a winner may cost."""
    steps: int = Field(default=60, ge=1)
    """With --mode retrain, the most steps a trial."""
    alpha: Range | None = None
    """A value or LOW:HIGH, within [0, 1). Default: 0:0.9, and for the paper's head 0:0.99."""
    beta: Range | None = None
    """A value or LOW:HIGH. Default: β + α from 0.1 to 20, and for the paper's head from 0.01 to 1,000."""
    noise_var: Range | None = None
    """A value or LOW:HIGH. Default: within a factor of 3 of the shipped value, and for the paper's head within a
    factor of 32 of the measured variance."""
    prior_var: Range | None = None
    """A value or LOW:HIGH. Default: as for Σε."""
    temperature: Range | None = None
    """A value or LOW:HIGH. Default: as for Σε; for the paper's head, from 0.5 to four times the embedding size."""
    count_exponent: Range | None = None
    """A value or LOW:HIGH, within [0, 1]. Default: 0:1."""

    @property
    def on_inboxes(self) -> bool:
        """The served head is then searched, and otherwise the paper's."""
        return self.protocol.startswith("inbox")

    @model_validator(mode="before")
    @classmethod
    def _usual_objective(cls, values: Any) -> Any:
        values = {"protocol": "varied", **values} if values.get("mode") == "retrain" else values
        return {"objective": "grouped", **values} if values.get("protocol") == "inbox" else values

    @model_validator(mode="after")
    def _ranges(self) -> Self:
        valid = {
            "alpha": (lambda low, high: low >= 0 and high < 1, "at least 0 and below 1"),
            "beta": (lambda low, high: high > -(self.alpha or (0, 0.99))[1], "above -alpha"),
            "count_exponent": (lambda low, high: low >= 0 and high <= 1, "between 0 and 1"),
        }
        if not self.on_inboxes and (self.objective == "grouped" or self.domains):
            raise ValueError(
                f"{'domains' if self.domains else 'objective grouped'} needs protocol inbox_varied, or another inbox"
            )
        for name in HEAD_VALUES:
            ends = getattr(self, name)
            if ends is not None:
                holds, rule = valid.get(name, (lambda low, high: low > 0, "positive"))
                if ends[0] > ends[1] or not holds(*ends):
                    raise ValueError(f"{name} must be {rule}, and a range must run from low to high")
        return self
