"""What a fine-tune broke: a snapshot of each model, the diff of the two, and the programs built on those."""
