"""Training objectives and their auxiliary losses."""
