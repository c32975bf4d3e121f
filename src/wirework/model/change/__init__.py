"""The weight change between a base and its fine-tune: a value, made of parts that can each be scaled or reshaped."""
