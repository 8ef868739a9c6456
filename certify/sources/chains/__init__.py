"""What every reader of a chain of layers shares. certify.base.chain says what a reader does."""
