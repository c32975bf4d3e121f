"""Tasks learned in turn: what was forgotten, when, and which defence helps (Raja et al., Sections 4 and 5)."""
