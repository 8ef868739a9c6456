"""What every reader of a chain of layers shares. certify.model.chain says what a reader does."""
