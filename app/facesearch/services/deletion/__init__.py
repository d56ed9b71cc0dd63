"""Deletion of rows and files, erasure of a person, and expiration."""
