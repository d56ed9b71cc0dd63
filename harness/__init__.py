"""Servers, clients and data generators that the tests and the scripts share."""
