"""Repair a fine-tune after the fact, and find where its damage lies."""
