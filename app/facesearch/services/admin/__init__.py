"""Operator tasks: opening storage, consistency checks, backup and restore."""
