"""Blob storage for originals, thumbnails and example crops."""
