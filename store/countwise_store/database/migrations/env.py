"""Alembic's entry point. `countwise_store.database.upgrade.apply_migrations` provides the connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
