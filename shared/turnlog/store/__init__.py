"""All that touches Postgres: plain SQL and migrations."""
