"""The code of an exported MLflow model, which MLflow copies and runs as a script."""

import base64
import binascii
from collections.abc import Callable
from typing import Any

from pipeline.errors import PcocError
from pipeline.recognizer.api import Recognizer
from pipeline.runs import tracking


def load(folder: str) -> Callable[[Any], Any]:
    import pandas as pd

    recognizer = Recognizer.load(folder)

    def answer(table: Any) -> Any:
        try:
            # Bytes only: a string would be taken for a path on the server.
            found = recognizer.predict([base64.b64decode(cell) for cell in table["image"]])
        except binascii.Error:
            raise PcocError("Each `image` must be an image file in base64.") from None
        return pd.DataFrame(
            {
                "label": pd.Series([one.label for one in found], dtype=object),
                "p_novel": [one.p_novel for one in found],
                "is_new": [one.label is None for one in found],
            }
        )

    return answer


tracking.set_served_model(load)
