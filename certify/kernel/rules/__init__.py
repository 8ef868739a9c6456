"""The acceptance rules. Each file holds one kind of evidence, how it is read, and its rule."""
