"""Erases a person: plans, redacts shared photos, and keeps the person out of later uploads."""
