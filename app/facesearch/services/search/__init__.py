"""Search: queries, filters, ranking and pagination."""
