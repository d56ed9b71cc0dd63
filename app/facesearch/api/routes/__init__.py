"""The routes, in one module per resource."""
