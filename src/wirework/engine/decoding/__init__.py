"""The ways in which replies are written, token by token. `engine.generate` chooses among them."""
