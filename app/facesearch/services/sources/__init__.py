"""Keeps a collection in step with the directory trees that its photos came from."""
