"""Decides which face gets the label of an upload, and each name in its metadata."""
