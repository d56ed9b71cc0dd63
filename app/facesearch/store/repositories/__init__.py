"""The SQL queries, one module per table or feature."""
