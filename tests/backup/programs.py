from turnlog_services.servers.cache import Cache, cache_folder
from turnlog_services.servers.programs import find_postgres


def postgres_programs(servers):
    """The folder with the pg_dump that fits the server."""
    return find_postgres(Cache(cache_folder(), False), servers.postgres.data).path.parent
