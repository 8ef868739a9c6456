"""Whole models: where their files are, and where each family keeps its head."""
