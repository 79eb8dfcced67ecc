import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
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
