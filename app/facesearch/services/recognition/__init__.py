"""Decoding photos, detecting and selecting faces, and loading model packs."""
