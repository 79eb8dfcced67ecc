import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- The baseline steps whose evidence a later run may take over.
    create table drover.baselines (
      run_id text collate "C" references drover.runs on delete cascade,
      seq integer,
      -- A digest of all that the evidence depends on, but for the files. It names no blob.
      conditions text collate "C" not null,
      primary key (run_id, seq)
    );
    create index on drover.baselines (conditions);
  `);
}
