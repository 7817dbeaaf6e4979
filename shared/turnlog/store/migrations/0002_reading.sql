-- Both are on columns that never change, so they cost a row's later versions little.
create index on turnlog.runs (received_at);
create index on turnlog.calls (name, announced_at);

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
