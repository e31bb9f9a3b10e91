"""Run revisions on the connection that kgserve.store.schema passes in the config."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
