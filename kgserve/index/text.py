"""The tokens of an item's title and description, which are attributes of the graph, and their weights."""

import html
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import regex

from kgserve.index.arrays import CsrMatrix, Floats, Rows

TOKEN_RELATION = ""
"""The relation of a token. No stored relation has an empty name, so filters never match a token."""
MAX_TOKENS = 64
MAX_SCANNED_CHARACTERS = 10_000

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Line_Break=Complex_Context}]"
_WORD_PATTERN = regex.compile(
    rf"(?V1)((?:[\p{{L}}&&{_UNSPACED}]\p{{M}}*)+)|(?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+"
)
_CHARACTER_PATTERN = regex.compile(r"\p{L}\p{M}*")
_MARKUP_PATTERN = regex.compile(r"<[/!a-zA-Z][^<>]*>")


def normalize_text(text: str) -> str:
    """Return a form that is equal for texts that differ only in letter case or Unicode normal form."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def extract_tokens(title: str | None, description: str | None) -> list[str]:
    """Return the first MAX_TOKENS distinct tokens, those of `title` first. HTML markup is ignored."""
    body = _MARKUP_PATTERN.sub(" ", description[:MAX_SCANNED_CHARACTERS]) if description else ""
    text = normalize_text(html.unescape(f"{title or ''} {body}"))
    tokens: dict[str, None] = {}
    for token in _split_text(text):
        tokens[token] = None
        if len(tokens) == MAX_TOKENS:
            break
    return list(tokens)


def _split_text(text: str) -> Iterator[str]:
    """Yield the words of `text`, and the character bigrams of scripts that do not delimit words."""
    for match in _WORD_PATTERN.finditer(text):
        word = match[0]
        if match[1]:
            yield from [first + second for first, second in pairwise(_CHARACTER_PATTERN.findall(word))] or [
                word
            ]
        elif len(word) > 1 or word.isdigit():
            yield word


def get_term_weights(term_weights: Floats, attributes: Rows, new_term_weight: float) -> Floats:
    """Return the weight of each of `attributes`, which may be newer than `term_weights`."""
    weights = np.full(len(attributes), new_term_weight, np.float32)
    is_trained = attributes < len(term_weights)
    weights[is_trained] = term_weights[attributes[is_trained]]
    return weights


def compute_inverse_norms(vectors: CsrMatrix) -> Floats:
    """Return 1 / the L2 norm of each row of `vectors`, or 0 for a zero row."""
    norms = np.sqrt(vectors._replace(data=np.square(vectors.data)).sum_rows())
    return np.asarray(np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0), np.float32)
