"""What is worked out from a graph, once for every format."""
