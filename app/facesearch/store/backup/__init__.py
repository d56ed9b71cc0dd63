"""The backup file, and the transfer of tables to and from it."""
