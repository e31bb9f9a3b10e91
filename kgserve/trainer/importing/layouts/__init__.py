"""Read the directories of research data sets."""
