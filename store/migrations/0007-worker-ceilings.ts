import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- The most that the worker grants, with its paths free of links. Null if it has no ceiling.
    alter table drover.workers add ceiling jsonb;
  `);
}
