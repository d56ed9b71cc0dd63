"""Photos and vectors: upload, import, listing and download."""
