"""Alembic's scripts. One that has been released is never edited.
Each spells out its own tables, so that later changes to the schema leave it as it was."""
