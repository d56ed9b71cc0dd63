"""Collections, their in-memory state and their index snapshots."""
