"""Normalizes text where it enters, so that strings that look the same compare as equal."""

import unicodedata
from typing import Any

# No-break and fixed-width spaces. The ideographic space stays, because it is visibly wider.
_SPACES = (0x00A0, *range(0x2000, 0x200B), 0x202F, 0x205F)
# Soft hyphen, zero-width space, word joiner and BOM. U+200C and U+200D stay: they affect spelling.
_ZERO_WIDTH = (0x00AD, 0x200B, 0x2060, 0xFEFF)
_TRANSLATION = dict.fromkeys(_SPACES, " ") | dict.fromkeys(_ZERO_WIDTH, "")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, with plain spaces and without zero-width characters."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_TRANSLATION))


def normalize_json(value: Any) -> Any:
    """Normalize every string of a JSON value. Keys that would collide keep their spelling."""
    if isinstance(value, dict):
        result = {}
        for key, item in value.items():
            new_key = normalize_text(key)
            result[key if new_key in value or new_key in result else new_key] = normalize_json(item)
        return result
    if isinstance(value, list):
        return [normalize_json(item) for item in value]
    return normalize_text(value) if isinstance(value, str) else value
