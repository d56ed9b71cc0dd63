"""The `trial` pack and sample faces, which let the tests and the demo run offline."""
