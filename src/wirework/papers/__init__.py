"""The studies of the two papers: grokking, forgetting and its strategies, function vectors, and skill paths."""
