"""Support for the file formats, and the variants of them, that Pillow does not read by itself."""
