"""The terms that a text is found by: stems of words, and pairs of characters in scripts without spaces."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Callable
from functools import cache, lru_cache

from storage.memory import Words

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_ACCENTS = re.compile("[\u0300-\u036f]")
_CONTRACTIONS = re.compile(r"(?<=\w)['’](?:s|m|d|t|re|ve|ll)\b")
_SENTENCE_ENDS = re.compile(r"(?<=[\n。！？；])(?<![:：]\n)|(?<=[.!?;]\s)")
_SUBJECT = re.compile(r"^\s*(?:该?用户|(?:[A-Z]\w+ ){0,2}[A-Z]\w+(?=['’]s | (?:is|was|has|[a-z]+s)\b))")
_COMMON_WORDS = """
a about again all also am an and any are as at be been being but by can could did didn do does doesn don for from had
has have he her here hers him his how i if in into is isn it its just me mine my no not of on or our ours please s she
should so some than that the their them then there these they this those to too us user very was we were what when
where which who whom why will with would you your
"""
_COMMON = frozenset([*_COMMON_WORDS.split(), *"的了是在我你您他她它们这那哪什么吗呢吧啊和与就都也很有个一不请帮给把怎"])
_LONGEST_WORD = 64


@cache
def _splitter() -> Callable[[str], list[tuple[str, str]]]:
    import regex

    return regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1).findall


@lru_cache(8192)
def _stem(word: str) -> str:
    import Stemmer  # type: ignore[import-not-found]

    return str(Stemmer.Stemmer("english", 0).stemWord(word))  # one may not be shared between threads


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def terms(text: str) -> list[int]:
    """Hashed, each once, in the order of the text."""
    found = []
    for run, word in _splitter()(_CONTRACTIONS.sub("", _folded(text))):
        if word and word not in _COMMON:
            found.append(_stem(word[:_LONGEST_WORD]))
        for index in range(len(run)):
            found += [part for part in (run[index], run[index : index + 2]) if not _COMMON.issuperset(part)]
    return [zlib.crc32(term.encode()) - 2**31 for term in dict.fromkeys(found)]


def sentences(text: str) -> list[str]:
    """Joined, they are the text again."""
    return _SENTENCE_ENDS.split(text)


def _digest(text: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".。!")
    return hashlib.blake2b(plain.encode(errors="replace"), digest_size=12).hexdigest()


def _traces(text: str) -> list[list[int]]:
    """Each sentence's terms; also without its subject, since an answer says "you" where a fact has a name."""
    rest = [terms(_SUBJECT.sub("", sentence, 1)) for sentence in sentences(text)]
    found = [*map(terms, sentences(text)), *(each for each in rest if len(each) > 1)]
    return [list(each) for each in dict.fromkeys(tuple(sorted(each)) for each in found) if each]


WORDS = Words(terms, _digest, _traces)
