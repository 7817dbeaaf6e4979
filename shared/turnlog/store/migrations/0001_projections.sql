-- Everything here is derived from the log. The plain columns are for reading, and hold U+FFFD in
-- place of NUL, which Postgres cannot store. `head` and `item` are the fold's exact state as JSON.

create table turnlog.checkpoints (
    partition  integer primary key,
    seq        bigint not null default 0,
    -- The first line of the record at `seq`. A log that lost its tail reuses sequences.
    stamp      bytea not null default '',
    -- A rebuild raises it when it changes rows, so that the projector drops what it has cached.
    epoch      bigint not null default 0,
    holder     text,
    held_until timestamptz not null default '-infinity',
    -- That record's subject, which tells whose it was once it has been erased.
    subject    text not null default ''
);

create table turnlog.conversations (
    tenant     text collate "C" not null,
    id         text collate "C" not null,
    user_id    text collate "C",
    agent      text collate "C",
    status     text,
    title      text,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    seq        bigint not null,
    due_at     timestamptz,
    -- Why the projector cannot fold it any further.
    set_aside  text,
    -- 'import' or 'fork', for a copy.
    origin     text,
    head       bytea,
    primary key (id, tenant)
);
create index on turnlog.conversations (updated_at, id);
create index on turnlog.conversations (user_id, updated_at, id);
create index on turnlog.conversations (due_at) where due_at is not null;
create index on turnlog.conversations (id) where set_aside is not null;

create table turnlog.runs (
    tenant       text collate "C" not null,
    conversation text collate "C" not null,
    run          integer not null,
    agent        text not null,
    user_id      text not null,
    status       text not null,
    reason       text,
    error        text,
    marked_wrong boolean not null,
    received_at  timestamptz not null,
    started_at   timestamptz,
    ended_at     timestamptz,
    trace_id     text collate "C" not null,
    input_tokens       bigint,
    output_tokens      bigint,
    cache_read_tokens  bigint,
    cache_write_tokens bigint,
    reasoning_tokens   bigint,
    usage_partial      boolean,
    cost         double precision,
    seq          bigint not null,
    item         bytea not null,
    primary key (conversation, tenant, run)
);
create index on turnlog.runs (trace_id);
create index on turnlog.runs (received_at);

create table turnlog.turns (
    tenant             text collate "C" not null,
    conversation       text collate "C" not null,
    turn               integer not null,
    run                integer not null,
    role               text not null,
    status             text not null,
    stop_reason        text,
    model              text,
    started_at         timestamptz not null,
    first_text_at      timestamptz,
    ended_at           timestamptz,
    input_tokens       bigint,
    output_tokens      bigint,
    cache_read_tokens  bigint,
    cache_write_tokens bigint,
    reasoning_tokens   bigint,
    usage_partial      boolean,
    cost               double precision,
    seq                bigint not null,
    item               bytea not null,
    primary key (conversation, tenant, turn)
);

-- A turn's blocks are written when it ends. Only its calls appear earlier, without an `item`.
create table turnlog.blocks (
    tenant       text collate "C" not null,
    conversation text collate "C" not null,
    turn         integer not null,
    index        integer not null,
    kind         text not null,
    type         text,
    text         text,
    seq          bigint not null,
    item         bytea,
    primary key (conversation, tenant, turn, index)
);

create table turnlog.calls (
    tenant       text collate "C" not null,
    conversation text collate "C" not null,
    turn         integer not null,
    index        integer not null,
    id           text not null,
    run          integer not null,
    agent        text not null,
    user_id      text not null,
    name         text not null,
    executor     text not null,
    state        text not null,
    reason       text,
    args         jsonb,
    result       jsonb,
    error        text,
    ms           bigint,
    owner        text collate "C",
    allow_self   boolean,
    requested_at timestamptz,
    expires_at   timestamptz,
    decision     text,
    decided_by   text,
    decided_at   timestamptz,
    may_have_run boolean not null,
    unresolved   boolean not null,
    expanded     boolean not null,
    -- While someone outside is to run it: their role or 'user:ID'.
    waits_for    text collate "C",
    -- Its conversation's origin, and whether the call itself came with the copy.
    origin       text,
    copied       boolean not null,
    announced_at timestamptz not null,
    seq          bigint not null,
    primary key (conversation, tenant, turn, index)
);
create index on turnlog.calls (announced_at);
create index on turnlog.calls (name, announced_at);
create index on turnlog.calls (owner, announced_at, conversation, tenant, id)
    where state = 'awaiting_approval';
create index on turnlog.calls (announced_at) where unresolved;
create index on turnlog.calls (waits_for, announced_at, conversation, tenant, id)
    where waits_for is not null;

create table turnlog.call_transitions (
    tenant       text collate "C" not null,
    conversation text collate "C" not null,
    call         text collate "C" not null,
    step         integer not null,
    state        text not null,
    reason       text,
    at           timestamptz not null,
    seq          bigint not null,
    "offset"     integer not null,
    primary key (conversation, tenant, call, step)
);

-- One row for each tombstone. `seq` is the conversation's last record, which a stale worker can move.
create table turnlog.erasures (
    tenant    text collate "C" not null,
    id        text collate "C" not null,
    partition integer not null,
    erased_at timestamptz not null,
    seq       bigint not null,
    head      bytea not null,
    -- Whether NATS has overwritten everything up to `seq`.
    wiped     boolean not null,
    primary key (id, tenant)
);
create index on turnlog.erasures (erased_at) where not wiped;

-- From a fork's first record on, so that one which broke off is erased with its original too.
create table turnlog.forks (
    tenant    text collate "C" not null,
    id        text collate "C" not null,
    partition integer not null,
    original  text collate "C" not null,
    primary key (id, tenant)
);
create index on turnlog.forks (original, tenant);

-- A third of the default's CPU for a large value. A server can be built without it.
do $$ begin
    alter table turnlog.turns alter item set compression lz4;
    alter table turnlog.blocks alter item set compression lz4, alter text set compression lz4;
    alter table turnlog.calls alter args set compression lz4, alter result set compression lz4;
exception when feature_not_supported then null;
end $$;

-- A procedure, so that it can be called again once someone who may create roles has made the role.
create procedure turnlog.admit_readers() language plpgsql as $$
declare
    name text;
begin
    grant usage on schema turnlog to turnlog_reader;
    foreach name in array
        array['conversations', 'runs', 'turns', 'blocks', 'calls', 'call_transitions']
    loop
        execute format(
            'grant select on turnlog.%1$I to turnlog_reader;
             alter table turnlog.%1$I enable row level security;
             drop policy if exists as_granted on turnlog.%1$I;
             create policy as_granted on turnlog.%1$I using (true);
             drop policy if exists no_forks on turnlog.%1$I;
             create policy no_forks on turnlog.%1$I as restrictive for select to turnlog_reader
                 using (%2$s)',
            name,
            case when name in ('conversations', 'calls') then 'origin is distinct from ''fork'''
            else format(
                'exists (select from turnlog.conversations c
                         where c.id = %1$I.conversation and c.tenant = %1$I.tenant)', name)
            end);
    end loop;
end $$;

do $$
begin
    begin
        create role turnlog_reader nologin;
    -- Roles belong to the server: it outlives a dropped schema, and other databases make it too.
    exception when duplicate_object or unique_violation or insufficient_privilege then
    end;
    if to_regrole('turnlog_reader') is not null then
        call turnlog.admit_readers();
    end if;
end $$;
