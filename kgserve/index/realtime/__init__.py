"""Real-time state: what all users did lately, updated from the event log without training."""
