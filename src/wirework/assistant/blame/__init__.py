"""Which training rows taught a fault: undo the fault a little, and see whose loss rises."""
