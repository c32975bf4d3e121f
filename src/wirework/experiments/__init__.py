"""The training runs of the stability paper: grokking and forgetting."""
