"""State dicts: the weights that their layers apply, and what is stored beside the head."""
