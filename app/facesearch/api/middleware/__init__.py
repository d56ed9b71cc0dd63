"""Authentication, authorization, request limits, logging and metrics."""
