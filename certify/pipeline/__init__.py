"""Runs the stages in order, in blocks, here or on workers."""
