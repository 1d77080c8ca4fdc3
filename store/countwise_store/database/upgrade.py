"""Bring a database to the current schema."""

from sqlalchemy import Column, Connection, Engine, MetaData, String, Table, insert, inspect, select

from countwise_store.database.connection import lock_database
from countwise_store.database.owners import insert_first_owner
from countwise_store.database.schema import REVISION, metadata
from countwise_store.errors import ConfigurationError

_alembic_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def upgrade_database(database: Engine) -> None:
    """Create the tables or apply the pending migrations, in one transaction.

    Raise ConfigurationError if a newer release has migrated the database.
    """
    with lock_database(database) as connection:
        # Importing Alembic would add 0.2 s to each start, and so to each `countwise run`.
        if not inspect(connection).has_table(_alembic_version.name):
            _create_tables(connection)
        elif connection.scalar(select(_alembic_version)) != REVISION:
            apply_migrations(connection)


def apply_migrations(connection: Connection) -> None:
    """Apply the pending migrations in the transaction of `connection`."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "countwise_store.database:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        detail = f"The database was migrated by a newer release of countwise. Upgrade countwise. ({error})"
        raise ConfigurationError("newer_data", detail) from error


def _create_tables(connection: Connection) -> None:
    metadata.create_all(connection, checkfirst=False)
    insert_first_owner(connection)
    _alembic_version.create(connection)
    connection.execute(insert(_alembic_version).values(version_num=REVISION))
