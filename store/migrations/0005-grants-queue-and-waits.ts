import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- What the owner has asked to grant a run, until the run's worker has answered.
    create table drover.grant_requests (
      id text collate "C" primary key,
      run_id text collate "C" not null references drover.runs on delete cascade,
      grants jsonb not null
    );

    -- The files that the command runs on, where they are not its step's.
    alter table drover.execs add tree drover.hash;

    -- The most that the worker grants, with its paths free of links. Null if it has no ceiling.
    alter table drover.workers add ceiling jsonb;

    -- Interventions that wait for their run's effect. Each leaves in the transaction that makes it a step.
    create table drover.queue (
      run_id text collate "C" references drover.runs on delete cascade,
      request_id text collate "C",
      position bigint generated always as identity,
      -- JSON, encrypted if the run's steps are.
      intervention text not null,
      queued_at timestamptz not null default clock_timestamp(),
      primary key (run_id, request_id)
    );

    -- The worker that will signal the run when its wait is over. A run that waits has an intent with no attempts.
    alter table drover.intents add watcher text;
    create index on drover.intents (watcher) where watcher is not null;
  `);
}
