"""Removes a person's names from file names, captions and metadata."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

REPLACEMENT = "redacted"

_WORD = re.compile(r"[^\s_.,+-]+")
_NO_MATCH = "(?!)"
_SEPARATOR = r"[\s_.,+-]*"
# Latin, Greek and Cyrillic. Scripts that are written without spaces have no word boundary.
_LETTER = "[A-Za-z\u00c0-\u024f\u0300-\u04ff]"


class NameFilter:
    """Matches whole names in any case, with any separator, and with the last word first."""

    def __init__(self, names: Iterable[str]) -> None:
        # A label without a letter is an id, which would match dates and counters.
        self._pattern = _compile_names(name for name in names if any(map(str.isalpha, name)))

    def filter_text(self, text: str) -> str:
        return self._replace_whole_names(text)

    def filter_json(self, value: Any) -> Any:
        """Filter every string of a JSON value, including the keys of objects."""
        if isinstance(value, dict):
            return {
                self._replace_whole_names(key): self.filter_json(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.filter_json(item) for item in value]
        return self.filter_text(value) if isinstance(value, str) else value

    def _replace_whole_names(self, text: str) -> str:
        return self._pattern.sub(REPLACEMENT, text)


class NamePartFilter(NameFilter):
    """Also matches one word of a name, such as the surname, for a photo that shows the person.

    A word stays where it is part of one of `other_names`, which are those of other people.
    """

    def __init__(self, names: Sequence[str], other_names: Iterable[str]) -> None:
        super().__init__(names)
        other_pattern, part_pattern = map(_compile_names, (other_names, list_name_parts(names)))
        self._part_pattern = re.compile(
            f"{other_pattern.pattern}|(?P<part>{part_pattern.pattern})", re.IGNORECASE
        )

    def filter_text(self, text: str) -> str:
        # In a sentence, "rose" is not a name. A file name or a keyword may be all lower case.
        is_sentence = " " in text and not text.islower()

        def replace_part(match: re.Match[str]) -> str:
            is_name = match["part"] and not (is_sentence and match["part"].islower())
            return REPLACEMENT if is_name else match[0]

        return self._part_pattern.sub(replace_part, super().filter_text(text))


def list_name_parts(names: Iterable[str]) -> set[str]:
    """Return the words of the names of several words, except initials, ids and particles."""
    return {
        word
        for name in names
        if len(words := _WORD.findall(unicodedata.normalize("NFC", name))) > 1
        for word in words
        if len(word) > 1 and word[0].isalpha() and not any(map(str.isdigit, word))
        if name.islower() or not word.islower()
    }


def _compile_names(names: Iterable[str]) -> re.Pattern[str]:
    spellings = {spelling for name in names for spelling in _list_spellings(name)}
    patterns = [_build_pattern(words) for words in spellings if words]
    patterns.sort(key=lambda pattern: (-len(pattern), pattern))
    return re.compile("|".join(patterns) or _NO_MATCH, re.IGNORECASE)


def _list_spellings(name: str) -> list[tuple[str, ...]]:
    decomposed = unicodedata.normalize("NFD", name)
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    spellings = []
    for form in (unicodedata.normalize("NFC", name), decomposed, unaccented):
        words = tuple(_WORD.findall(form))
        spellings += [words, words[-1:] + words[:-1], words[1:] + words[:1]]
    return spellings


def _build_pattern(words: tuple[str, ...]) -> str:
    before, after = (r"\d" if char.isdigit() else _LETTER for char in (words[0][0], words[-1][-1]))
    return f"(?<!{before}){_SEPARATOR.join(map(re.escape, words))}(?!{after})"
