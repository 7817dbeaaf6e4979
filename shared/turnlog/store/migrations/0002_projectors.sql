-- The projectors that are running, among which the partitions are shared.
create table turnlog.projectors (
    holder      text collate "C" primary key,
    alive_until timestamptz not null
);
