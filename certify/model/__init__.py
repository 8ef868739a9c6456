"""A model as a graph of operators, the passes over it, and its head."""
