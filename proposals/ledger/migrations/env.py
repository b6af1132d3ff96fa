"""Alembic's entry point. Migrations run inside the transaction that the ledger opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
