"""The tables of a cluster's servers: which are alive, what each has read, and the clients' leases that they hold."""

from dataclasses import dataclass

from sqlalchemy import Select, delete, insert, select, update

from stockade.model import limits
from stockade.server.store.database import Database
from stockade.server.store.keyring import Keyring
from stockade.server.store.schema import changes, leases, replicas


@dataclass(frozen=True, slots=True)
class Replica:
    """One server process of a cluster."""

    id: str
    address: str
    seen: int  # The count of changes that it has put in force.


def alive(database: Database) -> Select[str]:
    """By the database's clock, so that the replicas' own need not agree."""
    return select(replicas.c.id).where(replicas.c.until > database.dialect.now)


class Replicas:
    """Reads and writes heartbeats and leases, for `Replication`."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database, self._keyring = database, keyring

    def join(self, own: Replica) -> None:
        """In place of an earlier process with this id."""
        with self._database.writing() as connection:
            others = alive(self._database).where(replicas.c.id != own.id)
            connection.execute(delete(leases).where(leases.c.replica.not_in(others)))
            connection.execute(delete(replicas).where(replicas.c.id.not_in(others)))
            connection.execute(insert(replicas).values(id=own.id, address=own.address, **self._news(own)))

    def renew(self, own: Replica) -> bool:
        """False if it has been taken for dead, and its sandboxes may have been taken over."""
        mine = update(replicas).where(replicas.c.id == own.id, replicas.c.until > self._database.dialect.now)
        with self._database.writing_own_row() as connection:
            return connection.execute(mine.values(self._news(own))).rowcount == 1

    def leave(self, replica_id: str) -> None:
        with self._database.writing_own_row() as connection:
            connection.execute(delete(replicas).filter_by(id=replica_id))

    def look(self) -> tuple[int, list[Replica]]:
        """The count of changes, and the replicas that are alive."""
        living = alive(self._database).add_columns(replicas.c.address, replicas.c.seen).order_by(replicas.c.id)
        with self._database.reading() as connection:
            count = connection.execute(select(changes.c.count)).scalar_one()
            return count, [Replica(*row) for row in connection.execute(living)]

    def set_lease(self, replica_id: str, owner: str, lease_id: str, is_held: bool) -> None:
        row = {"replica": replica_id, "owner": owner, "id": lease_id}
        with self._database.writing() as connection:
            connection.execute(delete(leases).filter_by(**row))
            if is_held:
                connection.execute(insert(leases).values(row))

    def leases(self) -> set[tuple[str, str]]:
        held = select(leases.c.owner, leases.c.id).where(leases.c.replica.in_(alive(self._database)))
        with self._database.reading() as connection:
            return {(owner, lease_id) for owner, lease_id in connection.execute(held)}

    def _news(self, own: Replica) -> dict[str, object]:
        until = self._database.dialect.now + limits.REPLICA_SECONDS
        return {"seen": own.seen, "until": until, "next_key": self._keyring.next_fingerprint()}
