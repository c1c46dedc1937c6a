import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.server.store import schema
from stockade.server.store.credentials import StoredCredential

CREDENTIAL = StoredCredential("owner", "key", "KEY", ("api.example.com",), 0)


def test_migrations_make_exactly_the_schema(trail):
    with trail.store.database.reading() as migrated:
        context = MigrationContext.configure(migrated)

        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_migrations_make_the_partial_indexes_as_declared(file_trail):
    indexes = "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL ORDER BY name"
    with file_trail.store.database.reading() as migrated, create_engine("sqlite://").connect() as declared:
        schema.metadata.create_all(declared)

        assert migrated.exec_driver_sql(indexes).all() == declared.exec_driver_sql(indexes).all()


def test_database_of_a_newer_version_is_refused(trail):
    trail.tamper("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(Unavailable, match="newer Stockade"):
        trail.reopen()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("key", bytes(32), "not the key of"), ("key", b"", "damaged"), ("stockade.db", b"junk" * 1000, "backup")],
    ids=["another key", "empty key", "damaged database"],
)
def test_damaged_install_is_refused_with_the_cause(file_trail, name, content, cause):
    trail = file_trail
    trail.store.database.close()
    (trail.home / name).write_bytes(content)

    with pytest.raises(Unavailable, match=cause):
        trail.reopen()


def test_credential_is_sealed_to_its_hosts(trail):
    trail.store.credentials.put(CREDENTIAL, Secret(b"real-value"))
    assert [(each, value.reveal()) for each, value in trail.store.credentials.all()] == [(CREDENTIAL, b"real-value")]
    assert not any(b"real-value" in file.read_bytes() for file in trail.home.glob("stockade.db*"))

    trail.tamper("UPDATE credentials SET document = replace(document, 'example.com', 'example.net')")

    assert trail.store.credentials.all() == []


def test_deleted_credential_leaves_no_ciphertext(file_trail):
    trail = file_trail
    trail.store.credentials.put(CREDENTIAL, Secret(b"real-value"))
    with trail.store.database.reading() as connection:
        sealed = connection.exec_driver_sql("SELECT sealed FROM credentials").scalar()

    trail.store.credentials.delete(CREDENTIAL)
    trail.store.database.forget_erased()

    assert not any(sealed in file.read_bytes() for file in trail.home.glob("stockade.db*"))
