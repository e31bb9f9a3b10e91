"""`trainer demo`: generate a synthetic shop, import it, train a model and serve it."""
