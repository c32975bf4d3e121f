"""Colours that stay apart for colour-blind readers, shared by the page and the figures."""

# Okabe and Ito's colours, and three greys.
POSITIVE, NEGATIVE = "#0072b2", "#d55e00"
GREEN, YELLOW = "#009e73", "#e69f00"
INK, MUTED, PALE = "#1c2430", "#667080", "#eceef2"
LINES = (POSITIVE, NEGATIVE, GREEN, "#cc79a7", YELLOW, "#56b4e9", INK)
# Paul Tol's light scheme, which is meant to lie under dark text.
GROUPS = ("#77aadd", "#ee8866", "#eedd88", "#ffaabb", "#99ddff", "#44bb99", "#bbcc33", "#aaaa00")
AGREEMENT = "viridis"
