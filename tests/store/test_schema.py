from dataclasses import fields, replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, func, select, update

from countwise_store.database.items import Item, generate_id
from countwise_store.database.schema import REVISION, items, metadata, owners
from countwise_store.database.upgrade import apply_migrations
from countwise_store.errors import ConfigurationError


def describe_database(connection):
    context = MigrationContext.configure(connection)
    owner_rows = connection.execute(select(owners.c.id, owners.c.name, func.length(owners.c.webhook_secret))).all()
    return compare_metadata(context, metadata), context.get_current_revision(), owner_rows


def test_migrations_produce_same_database_as_new_installation(store):
    database = create_engine("sqlite://")
    with database.begin() as migrated_connection, store.database.connect() as new_connection:
        apply_migrations(migrated_connection)
        expected = ([], REVISION, [(1, None, 50)])
        assert describe_database(migrated_connection) == describe_database(new_connection) == expected
    database.dispose()


def test_database_of_newer_release_is_rejected(store):
    with store.database.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConfigurationError, match="newer"):
        store.prepare()


def test_item_fields_map_to_all_columns(store, job_id):
    item = store.items.find(job_id)
    item = replace(item, id=generate_id(item.collection), crash_count=2, progress_stage="fit", progress_fraction=0.5)
    assert set(item.to_row()) == set(items.columns.keys())
    assert len(item.to_row()) == len(fields(Item))
    assert store.items.find(store.items.add(item).id) == item


def test_error_of_earlier_release_loads_with_empty_fields(store, job_id):
    with store.database.begin() as connection:
        connection.execute(update(items).values(error={"code": "a", "detail": "b"}))
    assert store.items.find(job_id).error == {"code": "a", "detail": "b", "fields": []}
