"""A model from its inputs: its operators, and what shows that a claim holds or fails there."""
