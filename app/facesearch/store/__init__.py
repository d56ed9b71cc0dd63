"""Persistence: the SQL database, the blob store, the job queue and backups."""
