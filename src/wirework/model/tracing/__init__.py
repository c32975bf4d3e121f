"""Work out the anatomy of a model that no family describes, by watching one pass. The self-check judges the result."""
