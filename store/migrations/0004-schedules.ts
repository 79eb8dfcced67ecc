import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    create table drover.schedules (
      name text primary key,
      definition drover.hash not null,
      -- What came of the last firing: its run, or why there is none.
      last_run text,
      last_problem text
    );
  `);
}
