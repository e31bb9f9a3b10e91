"""`trainer export`: the lists and embeddings of all users, as files."""
