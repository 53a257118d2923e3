"""Text files, in the encodings that people's editors and spreadsheets save."""

from agent.documents.limits import DocumentError

# Given every code page there is, a short file often fits a rare one best.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]


def decode(data: bytes) -> str:
    """Blocks."""
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=0.1, language_threshold=0.5).best()
    if best is None or "\0" in (text := str(best)):
        raise DocumentError("This is not a PDF or Office file, nor text in UTF-8, UTF-16, GB18030 or Windows-1252")
    return text
