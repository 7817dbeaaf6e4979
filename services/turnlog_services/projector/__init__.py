"""The projector: folds each partition of the log into rows in Postgres."""
