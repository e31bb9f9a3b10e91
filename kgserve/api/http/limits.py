"""Limits on one request. Each is checked before the request is processed."""

MAX_K = 1_000
MAX_SECTIONS = 12  # of a page; MAX_K is also the limit on the sum of their k
MAX_BATCH_ROWS = 10_000  # events, items or triples
MAX_IDS = 5_000  # in each of history, item_ids and exclude
MAX_BODY_BYTES = 16 * 2**20
MAX_URL_BYTES = 2 * 2**20
MAX_CURSOR_DEPTH = 1_000  # items in all pages of one list
MAX_TITLE_LENGTH = 10_000  # characters
MAX_VALUES = 1_000  # an item's relations, its properties, or the values of one of them
MAX_IN_FLIGHT = 512  # concurrent requests per worker; further requests get 503
