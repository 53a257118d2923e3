"""Pictures made small enough to send to a model."""

import base64
import io

from agent.folders import Folders

MAX_BYTES = 50 << 20
MAX_PIXELS = 64_000_000
LONGEST_SIDE = 1568
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp")


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def data_url(folders: Folders, path: str) -> str:
    """The picture as an upright JPEG without its metadata. Blocks, and raises OSError if it cannot be used."""
    from PIL import Image, ImageOps

    with folders.open(path, MAX_BYTES) as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))  # a JPEG is then decoded at a fraction of its size
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            upright = ImageOps.exif_transpose(image).convert("RGBA")
        except Image.DecompressionBombError:
            raise OSError(f"The image has more than {MAX_PIXELS:,} pixels") from None
        except (OSError, ValueError, SyntaxError, EOFError):  # Pillow's decoders raise all of these
            raise OSError("The image is damaged or in an unknown format") from None
    flat = Image.new("RGB", upright.size, "white")
    flat.paste(upright, mask=upright)
    flat.save(out := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
