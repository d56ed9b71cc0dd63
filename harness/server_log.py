"""Reads the JSON log of a server process."""

import json


def find_logged_errors(log_text):
    """Return the entries with level error or above, or an exception, and any raw traceback."""
    errors = []
    for line in log_text.splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            # The interpreter writes these itself, for example when a thread dies.
            if line.startswith(("Traceback", "Fatal Python error")):
                errors.append({"message": line})
        else:
            if entry["level"] in ("error", "critical") or "exceptions" in entry:
                errors.append(entry)
    return errors
