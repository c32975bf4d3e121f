"""What a model writes: its replies to ordinary prompts, and text of its own."""
