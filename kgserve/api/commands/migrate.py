"""`kgserve migrate`."""

from kgserve.api.commands import HomeOption


def migrate_database(home: HomeOption = None) -> None:
    """Upgrade the database's schema. SQLite is upgraded automatically."""
    from kgserve.store.database import open_database
    from kgserve.store.schema import HEAD
    from kgserve.store.settings import load_settings

    with open_database(load_settings(home=home), migrate=True) as database:
        print(f"{database.label} has schema {HEAD}.")
