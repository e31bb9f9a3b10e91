"""The eligibility stage: the live catalogue, its filters, and the mapping of items to model rows."""
