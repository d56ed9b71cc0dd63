"""Classifiers of people: training, storage, identification and grouping."""
