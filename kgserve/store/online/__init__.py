"""Online measurement: served lists, attribution of events to them, and A/B experiments."""
