"""Counts, lists and users' text, as messages show them."""

import unicodedata
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey, and bytes that are not text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _is_spelling(c) else ascii(c)[1:-1] for c in text)


def _is_spelling(character: str) -> bool:
    """Python calls these unprintable, but names hold them: wide spaces, and Persian and Indic joiners."""
    return unicodedata.category(character) == "Zs" or character in "\u200c\u200d"


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{plural}"


def some_of(names: Iterable[str], limit: int = 3) -> str:
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
