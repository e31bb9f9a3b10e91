"""The rules stage: boosts, interests, pins and limits per value."""
