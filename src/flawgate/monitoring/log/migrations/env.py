"""Alembic runs this script inside the transaction of `Database.migrate_schema`."""

from alembic import context

from flawgate.monitoring.log.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
