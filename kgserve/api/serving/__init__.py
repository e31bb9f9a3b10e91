"""The state of one worker: loaded models, batching, the cache and experiment arms."""
