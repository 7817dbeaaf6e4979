"""The peers. They run in an environment of their own, inside the measuring process."""
