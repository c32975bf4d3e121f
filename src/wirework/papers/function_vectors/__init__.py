"""Function vectors (Todd et al. 2024), and how far they and the senders drift in training."""
