"""Export formats: declarative mappings from a platform's files to the roles and columns of an import."""
