"""A probe's circuit over training: its stability, its retention, and what became of a skill that was harmed."""
