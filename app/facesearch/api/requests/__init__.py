"""The request models and field types."""
