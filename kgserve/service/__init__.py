"""The service layer above the store and the index, shared by the server and the trainer. It has no HTTP."""
