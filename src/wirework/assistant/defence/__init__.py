"""Keep a model from forgetting while it trains."""
