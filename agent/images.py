"""Pictures and videos, in a form and size that can be sent to a model."""

import base64
import io
import math
import os
import posixpath
from typing import TYPE_CHECKING

from agent.folders import Folders

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 50 << 20
MAX_VIDEO_BYTES = 20 << 20
MAX_PIXELS = 64_000_000
LONGEST_SIDE = 1568
_GUTTER, _OVERLAP = 24, 64  # pixels; each line of text is whole in one column or the next
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "AVIF")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".avif", ".jfif", ".heic", ".heif")
_VIDEO_TYPES = {".mp4": "mp4", ".m4v": "mp4", ".mov": "quicktime", ".webm": "webm", ".mpeg": "mpeg", ".mpg": "mpeg"}


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def is_video(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in _VIDEO_TYPES


def data_url(folders: Folders, path: str) -> str:
    """Blocks, and raises OSError if the file cannot be used."""
    if video := _VIDEO_TYPES.get(posixpath.splitext(path)[1].lower()):
        return f"data:video/{video};base64,{base64.b64encode(folders.read(path, MAX_VIDEO_BYTES)).decode()}"
    return f"data:image/jpeg;base64,{base64.b64encode(_jpeg(folders, path)).decode()}"


def _scaled(image: Image) -> Image:
    if image.mode == "I;16":  # converting would cut off every shade but the darkest
        image = image.point(lambda shade: shade / 256).convert("L")
    elif image.mode in ("1", "P"):  # these are scaled by dropping pixels, which ruins text
        image = image.convert("L" if image.mode == "1" else "RGBA")
    if image.height > max(4 * image.width, 2 * LONGEST_SIDE):
        image = _in_columns(image)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def _in_columns(strip: Image) -> Image:
    """A long screenshot, cut into pieces that stand side by side. Whole, it would be too narrow to read."""
    from PIL import Image

    step = strip.width + _GUTTER
    count = math.ceil(math.sqrt(strip.height / step))
    height = math.ceil(strip.height / count)
    sheet = Image.new("RGBA", (count * step - _GUTTER, height + _OVERLAP), "gray")
    for column in range(count):
        sheet.paste(strip, (column * step, -column * height))
    return sheet


def _jpeg(folders: Folders, path: str) -> bytes:
    """The picture, upright and without its metadata."""
    from PIL import Image, ImageOps

    with folders.open(path, MAX_BYTES) as file:
        formats = _FORMATS
        if os.pread(file.fileno(), 4, 4) == b"ftyp":  # not by its name, since some platforms call every picture .jpg
            from pillow_heif import register_heif_opener

            register_heif_opener()
            formats = ("AVIF", "HEIF")
        try:
            image = Image.open(file, formats=formats)
            image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))  # a JPEG is then decoded at a fraction of its size
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(_scaled(image)).convert("RGBA")
        except Image.DecompressionBombError:
            raise OSError(f"The image has more than {MAX_PIXELS:,} pixels") from None
        except OSError, ValueError, SyntaxError, EOFError, RuntimeError:  # Pillow's decoders raise all of these
            raise OSError("The image is damaged or in an unknown format") from None
    flat = Image.new("RGB", upright.size, "white")
    flat.paste(upright, mask=upright)
    flat.save(out := io.BytesIO(), "JPEG", quality=85)
    return out.getvalue()
