"""Omniglot, which torchvision downloads."""

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.locations import home
from pipeline.sources.files import is_image, walk
from pipeline.sources.folders import Naming, folder_entries
from pipeline.sources.items import Source


def omniglot_source() -> Source:
    downloads = home() / "downloads"
    folder = downloads / "omniglot-py"
    for part in ("images_background", "images_evaluation"):
        if not (folder / part).is_dir():
            from torchvision.datasets import Omniglot

            say(f"Downloading Omniglot's {part} to {folder}.")
            try:
                Omniglot(str(downloads), background=part == "images_background", download=True)
            except (OSError, RuntimeError) as error:
                raise PcocError(f"Cannot download Omniglot ({error}). Unpack its two archives in {folder}.") from None
    entries, notes = folder_entries(folder, [file for file in walk(folder) if is_image(file)], Naming())
    return Source.of_files(folder, [], entries, notes)
