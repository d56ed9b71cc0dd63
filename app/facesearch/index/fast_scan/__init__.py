"""Index kind `scan`: exhaustive search over 4-bit codes with the FAISS SIMD fast scan."""
