"""Text files, in the encodings that people's editors and spreadsheets save."""

import math

from agent.documents.limits import DocumentError

# Given every code page there is, a short file often fits a rare one best.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252", "cp1251"]


def decode(data: bytes) -> str:
    """Blocks."""
    from charset_normalizer import from_bytes

    fits = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, language_threshold=0.5, preemptive_behaviour=False
    )
    # The library ranks by how much a reading looks like prose, which code and formulas in UTF-8 do not.
    best = max(fits, key=lambda fit: fit.encoding == "utf_8", default=None)
    if best is None or "\0" in (text := str(best)):
        raise DocumentError("This is not a PDF or Office file, nor text in an encoding that can be read")
    return text
