"""The training data in memory: events, the knowledge graph, and train/validation splits."""
