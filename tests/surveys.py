"""Generated camera-trap surveys: photos with EXIF times, clips and lists."""

import json
from datetime import datetime, timedelta

import av
from PIL import ExifTags, Image
from samples import picture

KINDS = {"deer": 100, "fox": 101, "hare": 102, "empty": 103, "lynx": 200}
MAY = datetime(2024, 5, 1, 6)


def frame(kind, nth, size=16):
    return picture(KINDS[kind], nth, size, noise=8)


def photo(path, kind, nth, time=None, zone=None):
    exif = Image.Exif()
    if time:
        exif[ExifTags.Base.Model] = "Trail camera"
        own = exif.get_ifd(ExifTags.IFD.Exif)
        own[ExifTags.Base.DateTimeOriginal] = time if isinstance(time, str) else f"{time:%Y:%m:%d %H:%M:%S}"
        if zone:
            own[ExifTags.Base.OffsetTimeOriginal] = zone
    path.parent.mkdir(parents=True, exist_ok=True)
    frame(kind, nth).save(path, exif=exif, quality=100, subsampling=0)
    return path


def write_camera(folder, bursts, start=MAY, first=100):
    """`bursts` maps minutes after the start to the kinds in frames that are a second apart."""
    moments = [(60 * minute + n, kind) for minute, kinds in bursts.items() for n, kind in enumerate(kinds.split())]
    return [
        photo(folder / f"IMG_{n:04}.jpg", kind, first + n, start + timedelta(seconds=second))
        for n, (second, kind) in enumerate(moments)
    ]


def write_clip(path, images, rate=2, codec="mpeg4", created=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        if created:
            container.metadata["creation_time"] = created
        stream = container.add_stream(codec, rate, options)
        stream.width, stream.height = images[0].size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.bit_rate = 10**7
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def write_list(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding)
    return path


def write_json(path, content):
    return write_list(path, json.dumps(content))


def detection(category="1", conf=0.9, **further):
    return {"category": category, "conf": conf, "bbox": [0, 0, 1, 1], **further}
