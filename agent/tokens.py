"""Token counts without a vocabulary. They err on the high side."""


def estimate(text: str) -> int:
    """Three ASCII characters make a token, and so do three quarters of a Chinese one."""
    wide = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return len(text) // 3 + wide // 2 + 1


def head(text: str, tokens: int) -> str:
    """As much of the start of the text as fits."""
    text = text[: max(0, tokens - 1) * 3]
    while text and (size := estimate(text)) > tokens:
        text = text[: len(text) * tokens // size]
    return text


def clip(text: str, tokens: int) -> str:
    """The text, or its start with a note of what is missing."""
    kept = head(text, tokens)
    return text if kept == text else f"{kept}\n[{len(text) - len(kept)} more characters were cut]"
