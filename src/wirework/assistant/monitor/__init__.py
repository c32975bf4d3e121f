"""Measuring a model while it trains, or over its saved checkpoints."""
