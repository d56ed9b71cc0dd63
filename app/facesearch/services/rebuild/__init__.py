"""Jobs that replace a collection's index, pool or encoding."""
