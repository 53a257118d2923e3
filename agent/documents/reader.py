"""The process that reads one document, within limits on its memory and time."""

import io
import os
import resource
import zipfile
from collections.abc import Iterator
from contextlib import suppress

from agent.documents import formats
from agent.documents.limits import MAX_CHARACTERS, MAX_UNPACKED_BYTES, MEMORY_BYTES, SECONDS, DocumentError
from agent.extras import needs_extra
from agent.sandbox import apart

_OFFICE = {"word": formats.word, "ppt": formats.slides, "xl": formats.workbook}


def _lines(data: bytes) -> Iterator[str]:
    """By what the file is, since names are often wrong."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise DocumentError(formats.ENCRYPTED)
        raise DocumentError("This is an old Office format (.doc, .xls, .ppt); save it as .docx, .xlsx or .pptx")
    if not data.startswith(b"PK"):
        if b"%PDF-" in data[:1024]:
            return formats.pdf(io.BytesIO(data))
        raise DocumentError("The file is damaged or wrongly named: it is neither a PDF nor an Office document")
    entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if (size := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        raise DocumentError(f"The file would expand to {size >> 20:,} MB, and the limit is {MAX_UNPACKED_BYTES >> 20}")
    for entry in entries:
        if read := _OFFICE.get(entry.filename.rpartition("/")[0]):
            return read(io.BytesIO(data))
    raise DocumentError("This is a zip archive, but not a Word, PowerPoint or Excel file")


def _text(data: bytes) -> str:
    text = io.StringIO()
    try:
        for line in _lines(data):
            text.write(f"{line}\n")
            if text.tell() > MAX_CHARACTERS:
                raise DocumentError(f"The document expands to more than {MAX_CHARACTERS:,} characters; split it")
    except DocumentError:
        raise
    except ImportError:
        raise DocumentError(needs_extra("Reading Excel and PowerPoint files", "documents")) from None
    except Exception as error:  # noqa: BLE001  a parser may raise anything at a damaged file
        # lxml reports a lack of memory as a syntax error on line 0.
        if isinstance(error, MemoryError) or (isinstance(error, SyntaxError) and error.lineno == 0):
            raise DocumentError(f"The document expands to more than {MEMORY_BYTES >> 20} MB in memory") from None
        raise DocumentError(f"The document is damaged ({type(error).__name__}: {error!s:.200})") from None
    return text.getvalue().replace("\0", "")


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # openpyxl imports NumPy, which reserves memory for each core
    # The limit on time ends it even if Hubbub has died and cannot.
    for kind, most in ((resource.RLIMIT_CPU, SECONDS + 5), (resource.RLIMIT_AS, MEMORY_BYTES)):
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (most, most))
    apart.answer(_text)
