"""The case-folded text in which a photo listing's `q` is sought.

It is folded here, because SQLite folds only ASCII and PostgreSQL's result depends on its locale.
"""

import unicodedata
from typing import Any


def fold_text(text: str) -> str:
    """Return `text` without differences of case, Unicode composition and white space."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(folded.split())


def build_search_text(filename: str, external_id: str | None, metadata: dict[str, Any]) -> str:
    """Return one line per value. Folded text has no newline, so no match spans two values."""
    caption = metadata.get("caption")
    values = [filename, external_id, *(caption if isinstance(caption, list) else [caption])]
    return "\n".join(fold_text(str(value)) for value in values if isinstance(value, str | int))
