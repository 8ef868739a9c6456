"""Proposes evidence. Nothing here decides a class."""
