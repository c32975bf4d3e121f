"""Skill paths (Chen et al. 2026): chains of edges that a skill's circuits have and its controls' circuits lack.

Shapes, beside the engine's:  G groups of samples   A edges in some original circuit   C chains
"""
