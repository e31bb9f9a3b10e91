"""Read tables of interactions or order lines as events."""
