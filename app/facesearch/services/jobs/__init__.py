"""Background jobs: submission, progress and the worker."""
