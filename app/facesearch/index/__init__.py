"""In-memory indexes of a collection that return candidate faces for exact rescoring."""
