"""Turns a text into terms, in the same way for rows and for queries. A change here needs a new index format.

Letter case and accents are removed first. Then each word gives these terms:

    running, the        run             English words are stemmed, and Lucene's 33 stop words are dropped
    ZX4050              zx4050          a word with a digit is never stemmed
    ZX-4050, 10.1.2     zx, 4050, zx4050; 10, 1, 2, 10-1-2          a compound also counts as a whole
    東京都               東, 京, 都, 東京, 京都         scripts with no spaces give characters, and pairs of them
"""

import re
import unicodedata

import numpy as np
from tantivy import Filter, TextAnalyzerBuilder, Tokenizer
from xxhash import xxh3_64_intdigest

from lpmt_plugin.kernels.arrays import Array

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_PART = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+"

_words = TextAnalyzerBuilder(Tokenizer.regex(rf"{_PART}([-_./:]+{_PART})*(\+\+|#)?")).build().analyze
_unspaced_runs = TextAnalyzerBuilder(Tokenizer.regex(rf"{_UNSPACED}+")).build().analyze
_characters_and_pairs = TextAnalyzerBuilder(Tokenizer.ngram(1, 2)).build().analyze
_stem = (
    TextAnalyzerBuilder(Tokenizer.raw())
    .filter(Filter.ascii_fold())
    .filter(Filter.stopword("english"))
    .filter(Filter.stemmer("english"))
    .build()
    .analyze
)

# The vowel marks of Hebrew and Arabic are as optional as accents.
_ACCENTS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670]"
)
_SEPARATORS = re.compile("[-_./:+#]+")
_PATH_SEPARATORS = re.compile("[/:]+")
# Between two digits a separator stays, or 10.1.11 and 10.11.1 would be one term.
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[-_./:]+(?=\d)")
_OTHER_SEPARATORS = re.compile(r"[_./:]|(?<!\d)-|-(?!\d)")
_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(r"(?=.{8})\d+(-\d+)+")
_HYPHENS = str.maketrans("‐‑‒–−", "-----", "\u00ad\u200d\u2060\ufeff")
"""It also removes the characters that can lie unseen within a word, such as a soft hyphen."""

_LONGEST_REMEMBERED = 32


def terms_of(text: str) -> list[str]:
    """The terms of a text, with repeats."""
    folded = _folded(text)
    terms = [term for word in _words(folded) for form in _forms(word) for term in _stemmed(form)]
    if not folded.isascii():
        terms += [term for run in _unspaced_runs(folded) for term in _characters_and_pairs(run)]
    return terms


def words_of(text: str) -> list[str]:
    """The words and compounds of a text as it spells them, but for those in scripts with no spaces."""
    return _words(_composed(text))


def whole_term(word: str) -> str | None:
    """The term that stands for all of one of ``words_of``. A stop word has none."""
    return next(iter(_stemmed(_joined(_folded(word)))), None)


def term_hashes(terms: list[str]) -> Array:
    """An index knows a term by its XXH3-64 hash alone."""
    return np.array([xxh3_64_intdigest(term.encode()) for term in terms], np.uint64)


class HashedTerms(dict[str, bytes]):
    """The hashes of the terms in a piece of text between spaces. Most pieces recur, so each is analysed once."""

    def __init__(self, most_remembered: int = 2**19) -> None:
        self._most_remembered = most_remembered

    def __missing__(self, piece: str) -> bytes:
        hashes = term_hashes(terms_of(piece)).tobytes()
        if len(piece) <= _LONGEST_REMEMBERED and len(self) < self._most_remembered:
            self[piece] = hashes
        return hashes

    def of(self, text: str) -> bytes:
        """The hashes of a whole text's terms, end to end."""
        return b"".join(map(self.__getitem__, text.split()))


def _composed(text: str) -> str:
    if text.isascii():
        return text
    # Half of a surrogate pair, as in an emoji that was cut in two, cannot be passed to the tokenizer.
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).translate(_HYPHENS)


def _folded(text: str) -> str:
    folded = _composed(text).casefold()
    if folded.isascii():
        return folded
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", folded)))


def _forms(word: str) -> list[str]:
    """The parts of a word, and then its compounds: each step of a path or an address, and the whole."""
    if word.isalnum():
        return [word]
    compounds = filter(_SEPARATORS.search, dict.fromkeys([*_PATH_SEPARATORS.split(word), word]))
    # A telephone number or an ISBN is written with its hyphens or without.
    digits = [word.replace("-", "")] if _LONG_NUMBER.fullmatch(word) else []
    return [*filter(None, _SEPARATORS.split(word)), *map(_joined, compounds), *digits]


def _joined(compound: str) -> str:
    return _OTHER_SEPARATORS.sub("", _BETWEEN_DIGITS.sub("-", compound))


def _stemmed(form: str) -> list[str]:
    return _stem(form) if form.isalpha() or not _DIGIT.search(form) else [form]
