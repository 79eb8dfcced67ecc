import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- What the owner has asked to grant a run, until the run's worker has answered.
    create table drover.grant_requests (
      id text collate "C" primary key,
      run_id text collate "C" not null references drover.runs on delete cascade,
      grants jsonb not null
    );
  `);
}
