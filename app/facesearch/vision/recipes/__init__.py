"""Recipes: feature extraction pipelines, each with an optional fitted projection."""
