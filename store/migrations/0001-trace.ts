import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    create domain drover.hash as text collate "C";

    -- One row. Its id names the task queue, so that stores which share a Temporal never take each other's work.
    create table drover.store (
      id uuid primary key,
      -- How often blobs have been swept.
      generation integer not null default 0,
      -- Sweeps have disregarded the writes before this.
      swept_before timestamptz not null default '-infinity',
      -- Nobody else may open the store meanwhile.
      is_restoring boolean not null default false
    );
    insert into drover.store values (gen_random_uuid());

    -- Small content is kept in the row, where it commits with its step. Large content is an object, whose name
    -- has the generation in which it was stored.
    create table drover.blobs (hash drover.hash primary key, size bigint not null, content bytea, generation integer);
    alter table drover.blobs alter content set storage external;
    create index on drover.blobs (size) where generation is not null;

    -- What has lately been stored or relied on, and may not be named by any run yet. A sweep locks this table.
    create table drover.writes (
      position bigint generated always as identity primary key,
      at timestamptz not null default clock_timestamp(),
      generation integer not null,
      hashes text[] not null
    );
    create function drover.generation_for(age_ms float8) returns integer language plpgsql as $$
    declare
      store drover.store;
    begin
      select * into store from drover.store;
      if store.swept_before > clock_timestamp() - age_ms * interval '1 millisecond' then
        raise exception 'Garbage was collected while this was being stored. Try it again.' using errcode = 'DR001';
      end if;
      return store.generation;
    end $$;

    -- Transcripts and journals. A chain is named by its last link, so forks share what came before them.
    create table drover.links (hash drover.hash primary key, previous drover.hash, item drover.hash not null);

    -- The blobs that the owner stored as code. A worker runs no others.
    create table drover.programs (hash drover.hash primary key);
    -- Tasks that can be started by name.
    create table drover.named_tasks (name text primary key, task drover.hash not null);

    create table drover.runs (
      id text collate "C" primary key,
      name text not null,
      spec drover.hash not null,
      root_id text collate "C" not null references drover.runs,
      is_subtask boolean not null,
      head integer not null,
      status text not null,
      -- These three are set on a root alone, and hold for its whole tree.
      task_queue text,
      labels jsonb,
      -- A digest of what it was started with, to tell a repeated start from a clash of ids.
      request text,
      created_at timestamptz not null default clock_timestamp(),
      updated_at timestamptz not null default clock_timestamp()
    );
    create index on drover.runs (created_at);
    create index on drover.runs (root_id);
    create index on drover.runs using gin (labels jsonb_path_ops);
    create index on drover.runs (updated_at) where status in ('running', 'waiting');

    -- A fork holds only its own steps. Those up to the fork point are its ancestors'.
    create table drover.steps (
      run_id text collate "C" references drover.runs,
      seq integer,
      hash drover.hash not null,
      parent drover.hash,
      kind text not null,
      intent drover.hash not null,
      outcome drover.hash not null,
      tree drover.hash not null,
      state drover.hash not null,
      -- Names the signal or update that caused the step, so that a retry does not act on it twice.
      request_id text,
      -- Orders the feed of events.
      transaction xid8 not null default pg_current_xact_id(),
      committed_at timestamptz not null default clock_timestamp(),
      primary key (run_id, seq)
    );
    create index on drover.steps (transaction, run_id, seq);
    create unique index on drover.steps (run_id, request_id) where request_id is not null;

    -- The last effect that each run began. It is still under way if seq is past the run's head.
    create table drover.intents (
      run_id text collate "C" primary key references drover.runs,
      seq integer not null,
      kind text not null,
      intent text not null,
      attempts integer not null default 1,
      -- The attempts that ended in an error. The others lost their worker.
      failures integer not null default 0,
      -- It waits, maybe for long, and needs no sandbox meanwhile.
      is_idle boolean not null default false,
      -- What it has done outside, each entered before it happened.
      reached text[] not null default '{}',
      -- Why the last attempt failed.
      setback text
    );

    -- What each run has been charged to each of its budgets. Money stays spent for as long as the tree's first run is kept.
    create table drover.spending (
      budget_id text collate "C",
      run_id text collate "C",
      root_id text collate "C" not null references drover.runs on delete cascade,
      tokens float8 not null default 0,
      cost float8 not null default 0,
      active_ms float8 not null default 0,
      -- What is set aside for a model's turn. It counts while the run's head is reserved_at.
      reserved_at integer,
      reserved_tokens float8,
      reserved_cost float8,
      primary key (budget_id, run_id)
    );
    create index on drover.spending (root_id);

    -- The call that an MCP client has made as the turn after step seq, until a worker takes it.
    create table drover.offers (
      run_id text collate "C" primary key references drover.runs on delete cascade,
      seq integer not null,
      call text not null
    );

    -- Temporal's histories, kept past its retention. A run has one for each time that its workflow was started.
    create table drover.histories (
      run_id text collate "C" references drover.runs,
      execution_id text,
      started_at timestamptz not null,
      closed_at timestamptz not null,
      history drover.hash not null,
      primary key (run_id, execution_id)
    );
    create index on drover.histories (closed_at);

    -- Each worker reports every few seconds, so that it knows whether it is alone and who keeps house.
    create table drover.workers (
      id text primary key,
      host text not null,
      pid integer not null,
      task_queue text not null,
      -- Those of its metrics and health checks.
      ports integer[] not null,
      started_at timestamptz not null default clock_timestamp(),
      seen_at timestamptz not null default clock_timestamp()
    );

    -- Commands that the owner runs on a throw-away fork. The rows last as long as the command.
    create table drover.execs (
      id text collate "C" primary key,
      run_id text collate "C" not null references drover.runs,
      seq integer not null,
      argv text[] not null,
      -- Set by the one attempt that may run it.
      claimed boolean not null default false,
      -- The client counts up for as long as it lives.
      pulse integer not null default 0
    );
    create table drover.exec_output (
      exec_id text collate "C" references drover.execs on delete cascade,
      position integer,
      stream text not null,
      content bytea not null,
      primary key (exec_id, position)
    );
  `);
}
