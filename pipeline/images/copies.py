"""The copy that a recogniser keeps of a taught image, so that it can move to another model without its sources."""

import io

from PIL import Image

from pipeline.images.decoding import Content, Copy, decode, taken_in
from pipeline.images.positions import without_position
from pipeline.schema import Intake

SIDE = 518  # The shorter one. It is DINOv2's largest input, and more than that of nearly all other backbones.
LONGEST = 8 * SIDE
THUMBNAIL = 128
AS_IT_IS = 2**17  # Bytes. A smaller file is kept as it is, since scaling would save little.


def copy_of(source: Content, intake: Intake | None, exact: bool = False) -> bytes:
    """An `exact` one loses nothing, as a search for small defects needs."""
    intake = None if isinstance(source, Copy) else intake
    if isinstance(source, bytes) and (exact or len(source) <= AS_IT_IS) and not intake:
        return without_position(source)
    image = taken_in(source, intake) if intake else decode(source, None if exact else SIDE)
    scale = min(SIDE / min(image.size), LONGEST / max(image.size))
    file = io.BytesIO()
    if scale < 1 and not exact:
        width, height = (max(1, round(scale * side)) for side in image.size)
        image.resize((width, height), Image.Resampling.LANCZOS).save(file, "JPEG", quality=92)
    else:
        image.save(file, "PNG")
    return file.getvalue()
