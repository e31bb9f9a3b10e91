"""The row counts of an import or a dry run."""

from dataclasses import dataclass


@dataclass
class ImportCounts:
    events_read: int = 0  # the sum of the next four
    events_stored: int = 0
    events_corrected: int = 0  # rows that replace a stored event
    events_repeated: int = 0
    events_erased: int = 0  # from before their user's erasure
    users: int = 0  # in the files, without guests
    new_users: int = 0
    guests: int = 0  # orders that name no user
    items: int = 0  # in the files
    new_items: int = 0
    changed_items: int = 0
    linked_items: int = 0  # of the files' items, those with an attribute or a triple
    delisted_items: int = 0
    triples_read: int = 0
    triples_stored: int = 0
    absent_entities: int = 0  # of the files' items, those whose own entity is in no triple
    shared_entities: int = 0  # entities that several of the files' items are
