"""Connections, transactions and migrations, and all that differs between SQLite and PostgreSQL."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, TableClause
from sqlalchemy.dialects import postgresql, sqlite

from flawgate.errors import SettingsError, StorageError, UnsupportedFormatError
from flawgate.monitoring.log.schema import SCHEMA_VERSION, VERSION_TABLE
from flawgate.settings.inspection_log import normalize_database_url

_POSTGRESQL_OPTIONS = {
    "connect_timeout": "3",
    "client_encoding": "utf8",
    "application_name": "flawgate",
    # These detect a server that disappeared without closing the connection.
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
# The idle timeout releases the lock of a writer that froze inside its transaction.
_POSTGRESQL_WRITE_LOCK = (
    "SELECT set_config('idle_in_transaction_session_timeout', '15s', true), "
    "set_config('lock_timeout', '20s', true), pg_advisory_xact_lock(hashtext('flawgate'))"
)
_SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "secure_delete = FAST",
    f"journal_size_limit = {64 * 2**20}",
)
_ROWS_PER_STATEMENT = 64
_MIN_COPY_ROWS = 4

_alembic_lock = threading.Lock()  # Alembic's context is global.


class RejectedRowsError(StorageError):
    """The database refuses these values, so a retry would fail too."""


class Database:
    """Thread-safe. Connects and migrates on first use. A failure is a StorageError without the password."""

    def __init__(self, url: str) -> None:
        try:
            normalized_url = normalize_database_url(url)
        except ValueError as error:
            raise SettingsError(f"Invalid URL of the inspection log: {error}.") from None
        self.sqlite_path: Path | None = None
        self._is_migrated = False
        if normalized_url.startswith("sqlite"):
            self.sqlite_path = Path(normalized_url.removeprefix("sqlite:///"))
            self.name = str(self.sqlite_path)
            self._engine = _create_sqlite_engine(self.sqlite_path)
        else:
            self._engine = _create_postgresql_engine(normalized_url)
            self.name = (
                f"{self._engine.url.database or 'PostgreSQL'} on {self._engine.url.host or 'this host'}"
            )

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection for queries."""
        self.migrate_schema()
        with self._translate_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a transaction that excludes every other writer, in any process."""
        self.migrate_schema()
        with self._begin_exclusive() as connection:
            yield connection

    def migrate_schema(self) -> None:
        """Create or upgrade the tables. Raises UnsupportedFormatError if a newer release did."""
        if self._is_migrated:
            return
        with self._translate_errors(), self._engine.connect() as connection:
            version = _read_schema_version(connection)
        if version > SCHEMA_VERSION:
            raise UnsupportedFormatError(
                f"The inspection log ({self.name}) has schema version {version}, and this release "
                f"supports {SCHEMA_VERSION}. Upgrade flawgate."
            )
        if version < SCHEMA_VERSION:
            from alembic import command, config

            alembic_config = config.Config()
            alembic_config.set_main_option("script_location", "flawgate.monitoring.log:migrations")
            with _alembic_lock, self._begin_exclusive() as connection:
                alembic_config.attributes["connection"] = connection
                command.upgrade(alembic_config, "head")
        self._is_migrated = True

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin_exclusive(self) -> Iterator[Connection]:
        with self._translate_errors(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.sqlite_path else _POSTGRESQL_WRITE_LOCK)
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        driver: Any = self._engine.dialect.loaded_dbapi
        try:
            yield
        except (sa.exc.DBAPIError, driver.Error) as error:
            # SQLAlchemy's own message includes the statement and its parameters.
            cause = getattr(error, "orig", error)
            reason = " ".join(str(cause).partition("\n")[0].split()).rstrip(".")
            url = self._engine.url
            for password in filter(None, (url.password, *url.normalized_query.get("password", ()))):
                reason = reason.replace(password, "***")
            self._is_migrated = False  # The database may have been replaced.
            if isinstance(cause, driver.DataError | driver.IntegrityError):
                raise RejectedRowsError(f"The inspection log ({self.name}) refused data: {reason}.") from None
            raise StorageError(f"The inspection log ({self.name}) is unavailable: {reason}.") from None


def insert_rows(connection: Connection, table: TableClause, rows: Sequence[Sequence[Any]]) -> None:
    """Insert tuples in the table's column order.

    This bypasses SQLAlchemy's per-row processing, and `executemany`, which releases the GIL for each row.
    """
    if connection.dialect.name == "sqlite" or len(rows) < _MIN_COPY_ROWS:
        _insert_values(connection, table, rows)
        return
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {_format_target(table)} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([column.type.compile(connection.dialect).lower() for column in table.c])
        for row in rows:
            copy.write_row(row)


def upsert_values(
    connection: Connection, table: TableClause, values: dict[Any, int], *, accumulate: bool = True
) -> None:
    """Add to, or else replace, the last column of `table`. A key of `values` has the other columns."""
    *key_names, name = table.c.keys()
    clause = f"ON CONFLICT ({', '.join(key_names)}) DO UPDATE SET {name} = excluded.{name}"
    rows = [(*key, value) for key, value in values.items()]
    _insert_values(connection, table, rows, f"{clause} + {table.name}.{name}" if accumulate else clause)


def build_insert(connection: Connection, table: TableClause) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT that supports ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def build_contains(connection: Connection, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Return a case-sensitive substring test. SQLite's LIKE ignores case."""
    find = sa.func.instr if connection.dialect.name == "sqlite" else sa.func.strpos
    return find(column, text) > 0


def _insert_values(
    connection: Connection, table: TableClause, rows: Sequence[Sequence[Any]], conflict_clause: str = ""
) -> None:
    placeholder = "?" if connection.dialect.name == "sqlite" else "%s"
    row_placeholders = f"({','.join([placeholder] * len(table.c))})"
    for chunk in batched(rows, _ROWS_PER_STATEMENT):
        values = ",".join([row_placeholders] * len(chunk))
        statement = f"INSERT INTO {_format_target(table)} VALUES {values} {conflict_clause}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(chunk)))


def _format_target(table: TableClause) -> str:
    return f"{table.name} ({', '.join(table.c.keys())})"


def _read_schema_version(connection: Connection) -> int:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return 0
    return int(connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() or 0)


def _create_sqlite_engine(path: Path) -> sa.Engine:
    # With isolation_level=None the driver starts no transaction of its own.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)), connect_args={"isolation_level": None}, max_overflow=-1
    )

    @sa.event.listens_for(engine, "connect")
    def apply_pragmas(driver_connection: Any, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            driver_connection.execute(f"PRAGMA {pragma}")

    return engine


def _create_postgresql_engine(url: str) -> sa.Engine:
    try:
        parsed_url = sa.make_url(url)
    except (ValueError, sa.exc.ArgumentError):
        raise SettingsError(
            "Invalid URL of the inspection log: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
        ) from None
    return sa.create_engine(
        parsed_url.set(query={**_POSTGRESQL_OPTIONS, **parsed_url.query}),
        # A prepared statement's generic plan ignores partial indexes and the selectivity of its values.
        connect_args={"prepare_threshold": None},
        pool_size=3,
        max_overflow=-1,  # Slow queries must not leave the writer without a connection.
        pool_pre_ping=True,
    )
