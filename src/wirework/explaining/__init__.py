"""What a circuit's nodes do: where they attend and matter, what they write, and what they may be called."""
