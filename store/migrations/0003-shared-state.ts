import type { MigrationBuilder } from "node-pg-migrate";

const TABLES = `
  create table drover.state_scopes (
    tenant text collate "C",
    scope text collate "C",
    definition text not null,
    -- Counts changes to the definition and to the key, so that a writer can tell that its copy is stale.
    revision integer not null,
    -- Names the key of its sensitive fields. The key itself is never in Postgres.
    key_id text,
    -- That of its last entry. Writers lock this row, so positions are in commit order and have no gaps.
    position bigint not null default 0,
    -- NOTIFY makes commits queue, so only a scope that someone has waited on pays for it.
    is_watched boolean not null default false,
    primary key (tenant, scope)
  );

  -- The audit log, and the state too: a field is its last entry with a version. So the two cannot disagree.
  create table drover.state_log (
    tenant text collate "C",
    scope text collate "C",
    position bigint,
    at timestamptz not null,
    branch text collate "C" not null,
    key text collate "C",
    operation text not null,
    actor text not null,
    role text,
    run text,
    seq integer,
    previous integer,
    version integer,
    -- JSON as text, since jsonb refuses NUL and reorders keys.
    value text,
    -- Milliseconds since the epoch, by this server's clock.
    expires bigint,
    lease jsonb,
    idempotency text collate "C",
    request drover.hash,
    refusal text,
    primary key (tenant, scope, position)
  );
  create index on drover.state_log (tenant, scope, branch, key, position) where version is not null;
  create index on drover.state_log (tenant, scope, idempotency) where idempotency is not null;
  create index on drover.state_log (tenant, scope, at);

  create function drover.state_log_is_final() returns trigger language plpgsql as
  $$ begin raise exception 'The audit log is append-only.'; end $$;
  create trigger append_only before update or delete or truncate on drover.state_log
  execute function drover.state_log_is_final();
`;

const isolated = (table: string) => `
  alter table drover.${table} enable row level security, force row level security;
  create policy own_scope on drover.${table}
  using (tenant = current_setting('drover.tenant', true) and scope = current_setting('drover.scope', true));
  create policy backup on drover.${table} for select to current_user
  using (current_setting('drover.backup', true) = 'on');
`;

/** Plans are cached while the log is short, and must still be good when it is long. */
const BY_INDEX = "set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off";

/** `between` keeps the key in the ordering, and so the planner on the index of fields. */
const lastEntry = (branch: string, key: string, upTo: string) => `
  from drover.state_log
  where tenant = t and scope = s and branch = ${branch} and key between ${key} and ${key}
    and version is not null and position <= ${upTo}
  order by key desc, position desc limit 1`;

/** Each is one round trip. Rules are decided in TypeScript: these only read, and append if nothing has moved. */
const FUNCTIONS = `
  create function drover.state_enter(t text, s text) returns void language plpgsql as $$ begin
    if not row_security_active('drover.state_log') then
      raise exception 'Role % bypasses row-level security, so shared state is closed to it.', current_user;
    end if;
    perform set_config('drover.tenant', t, true), set_config('drover.scope', s, true);
  end $$;

  create function drover.state_define(t text, s text, known integer, body text, new_key text)
  returns boolean language plpgsql as $$ begin
    perform drover.state_enter(t, s);
    insert into drover.state_scopes as old (tenant, scope, definition, revision, key_id) values (t, s, body, 1, new_key)
    on conflict (tenant, scope) do update set definition = body, revision = known + 1, key_id = new_key
    where old.revision = known;
    return found;
  end $$;

  create function drover.state_read(t text, s text, branches text[], limits bigint[], keys text[], once text, locks boolean)
  returns json language plpgsql ${BY_INDEX} as $$
  declare
    head drover.state_scopes;
    entry drover.state_log;
    cells drover.state_log[] := '{}';
    repeats json;
    k text;
  begin
    perform drover.state_enter(t, s);
    if locks then
      select * into head from drover.state_scopes where tenant = t and scope = s for update;
    else
      select * into head from drover.state_scopes where tenant = t and scope = s;
    end if;
    if not found then return null; end if;
    foreach k in array keys loop
      for layer in 1 .. cardinality(branches) loop
        select * into entry ${lastEntry("branches[layer]", "k", "least(limits[layer], head.position)")};
        if found then cells := cells || entry; exit; end if;
      end loop;
    end loop;
    if once is not null then
      select json_agg(log) into repeats from drover.state_log log
      where tenant = t and scope = s and idempotency = once;
    end if;
    return json_build_object(
      'definition', head.definition, 'revision', head.revision, 'keyId', head.key_id, 'position', head.position,
      'nowMs', floor(extract(epoch from clock_timestamp()) * 1000), 'cells', cells, 'repeats', coalesce(repeats, '[]'));
  end $$;

  -- Returns the new position. Returns null, and writes nothing, if a field has an entry later than its "after".
  create function drover.state_append(t text, s text, known integer, b text, entries jsonb, channel text, topic text)
  returns float8 language plpgsql ${BY_INDEX} as $$
  declare
    head drover.state_scopes;
    entry jsonb;
  begin
    perform drover.state_enter(t, s);
    select * into head from drover.state_scopes where tenant = t and scope = s for update;
    if not found or head.revision <> known then return null; end if;
    for entry in select jsonb_array_elements(entries) loop
      if entry ? 'after' and (entry->>'after')::bigint <
        (select position ${lastEntry("b", "entry->>'key'", "head.position")}) then return null; end if;
      if entry ? 'idempotency' then
        perform from drover.state_log where tenant = t and scope = s and idempotency = entry->>'idempotency';
        if found then return null; end if;
      end if;
    end loop;
    insert into drover.state_log
    select t, s, head.position + n, clock_timestamp(), b, e.key, e.operation, e.actor, e.role, e.run, e.seq,
           e.previous, e.version, e.value, e.expires, e.lease, e.idempotency, e.request, e.refusal
    from jsonb_array_elements(entries) with ordinality as given(item, n),
         jsonb_populate_record(null::drover.state_log, item) as e;
    update drover.state_scopes set position = head.position + jsonb_array_length(entries)
    where tenant = t and scope = s;
    if head.is_watched then perform pg_notify(channel, topic); end if;
    return head.position + jsonb_array_length(entries);
  end $$;

  create function drover.state_entries(t text, s text, after bigint, k text, v integer, count integer)
  returns setof json language plpgsql ${BY_INDEX} as $$ begin
    perform drover.state_enter(t, s);
    return query select to_json(log) from drover.state_log log
    where tenant = t and scope = s and position > after and (k is null or key = k) and (v is null or version = v)
    order by position limit count;
  end $$;

  create function drover.state_position_at(t text, s text, moment timestamptz)
  returns float8 language plpgsql ${BY_INDEX} as $$ begin
    perform drover.state_enter(t, s);
    -- Waits for a write that was stamped before that moment and has not committed yet.
    perform from drover.state_scopes where tenant = t and scope = s for share;
    return coalesce((select position from drover.state_log where tenant = t and scope = s and at <= moment
                     order by at desc, position desc limit 1), 0);
  end $$;

  create function drover.state_watch(t text, s text) returns void language plpgsql as $$ begin
    perform drover.state_enter(t, s);
    update drover.state_scopes set is_watched = true where tenant = t and scope = s and not is_watched;
  end $$;
`;

/** FORCE binds an ordinary owner. A user that could bypass it runs the functions as a role that cannot. */
const ROLE = `
  do $$ declare name text; begin
    if not (select rolsuper or rolbypassrls from pg_roles where rolname = current_user) then return; end if;
    if to_regrole('drover_state') is null then create role drover_state nologin nosuperuser nobypassrls; end if;
    if not (select rolsuper from pg_roles where rolname = current_user) then
      -- By name: the keyword as a grantee crashes some of Supabase's servers.
      execute format('grant drover_state to %I', current_user);
    end if;
    grant usage on schema drover to drover_state;
    grant select, insert, update on drover.state_scopes to drover_state;
    grant select, insert on drover.state_log to drover_state;
    foreach name in array '{define,read,append,entries,position_at,watch}'::text[] loop
      execute format('alter function drover.state_%s set role = drover_state', name);
    end loop;
  end $$;
`;

export function up(migration: MigrationBuilder): void {
  migration.sql(TABLES + isolated("state_scopes") + isolated("state_log") + FUNCTIONS + ROLE);
}
