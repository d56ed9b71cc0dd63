"""Reads dates, names, captions and keywords from photos and sidecars, and writes XMP."""
