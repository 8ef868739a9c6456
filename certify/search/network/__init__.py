"""The search through a whole network, for an input that wins or a tree that shows there is none."""
