"""The comparison key of people's names and labels."""

import hashlib
import re
import unicodedata

# Soft hyphens, zero-width spaces, direction marks and byte order marks, which pasted text carries.
_INVISIBLE_CHARACTER = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
# Normalization can lengthen a name past PostgreSQL's limit of 2,704 bytes per index entry.
_MAX_KEY_CHARACTERS = 500


def compute_name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in Unicode form, case or white space.

    Keys are stored in `classifiers.name_key`, so a change to this function needs a migration.
    """
    if name.isascii():
        return " ".join(name.lower().split())
    decomposed = unicodedata.normalize("NFKD", _INVISIBLE_CHARACTER.sub("", name))
    key = " ".join(unicodedata.normalize("NFKC", decomposed.casefold()).split())
    if len(key) > _MAX_KEY_CHARACTERS:
        return key[:_MAX_KEY_CHARACTERS] + hashlib.sha256(key.encode()).hexdigest()
    return key


def compute_name_digest(collection_id: int, name: str) -> str:
    """Return a hash by which a name can be recognized in one collection without being stored."""
    return hashlib.sha256(f"{collection_id}/{compute_name_key(name)}".encode()).hexdigest()
