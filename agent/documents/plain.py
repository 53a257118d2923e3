"""Text files, in the encodings that people's editors and spreadsheets save."""

from agent.documents.limits import DocumentError

# Given every code page there is, a short file often fits a rare one best.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "gb18030", "big5", "cp932", "cp949", "cp1252", "cp1251"]


def decode(data: bytes) -> str:
    """Blocks."""
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if best is None or "\0" in (text := str(best)):
        raise DocumentError("This is not text in a known encoding, nor a PDF, Word, PowerPoint or Excel file")
    return text
