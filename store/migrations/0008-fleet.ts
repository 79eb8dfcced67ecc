import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- An outside worker has served this store, so no local stack takes its runs unasked.
    alter table drover.store add has_fleet boolean not null default false;
  `);
}
