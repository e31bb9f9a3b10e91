"""The web console: a static shell that prompts for an API key and fetches server-rendered pages."""
