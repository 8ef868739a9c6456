"""An exact verifier for the classes that a classifier can never predict."""
