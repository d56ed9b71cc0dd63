"""Parsers for uploaded archives, CSV, dates and vectors. They never import the store."""
