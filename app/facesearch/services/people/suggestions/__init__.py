"""Matches unlabelled faces with people in the background, for their `suggestion`."""
