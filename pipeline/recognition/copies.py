"""The copy that a recogniser keeps of a taught image, so that it can move to another model without its sources."""

import io
import tempfile
import threading
from functools import cache
from typing import IO

from PIL import Image

from pipeline.data.images import Content, Copy, decode, taken_in
from pipeline.schema import Intake

SIDE = 518  # The shorter one. It is DINOv2's largest input, and more than that of nearly all other backbones.
LONGEST = 8 * SIDE
AS_IT_IS = 2**17  # Bytes. A smaller file is kept byte for byte, since scaling would save little.


def copy_of(source: Content, intake: Intake | None, exact: bool = False) -> bytes:
    """An `exact` one loses nothing, as a search for small defects needs."""
    intake = None if isinstance(source, Copy) else intake
    if isinstance(source, bytes) and (exact or len(source) <= AS_IT_IS) and not intake:
        return source
    image, file = taken_in(source, intake) if intake else decode(source, None if exact else SIDE), io.BytesIO()
    if (scale := min(SIDE / min(image.size), LONGEST / max(image.size))) < 1 and not exact:
        width, height = (max(1, round(scale * side)) for side in image.size)
        image.resize((width, height), Image.Resampling.LANCZOS).save(file, "JPEG", quality=92)
    else:
        image.save(file, "PNG")
    return file.getvalue()


@cache
def _spool() -> IO[bytes]:
    return tempfile.TemporaryFile()


class Spooled:
    """Bytes that wait on the disk until they are saved. The copies of a large lesson would not fit in memory."""

    _lock = threading.Lock()

    def __init__(self, content: bytes) -> None:
        with self._lock:
            self._start, self._size = _spool().seek(0, io.SEEK_END), _spool().write(content)

    def read(self) -> bytes:
        with self._lock:
            _spool().seek(self._start)
            return _spool().read(self._size)
