import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- The files that the command runs on, where they are not its step's.
    alter table drover.execs add tree drover.hash;
  `);
}
