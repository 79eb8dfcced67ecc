import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    alter table drover.store
      -- The name of its folder in DROVER_BLOBS, if that is not its id. A restored copy has one of its own.
      add blob_folder uuid,
      -- Names an object that only the right location has. Null until the store is next opened.
      add blob_marker uuid,
      -- Where that was last seen, for messages.
      add blob_location text,
      -- The ways to that location that have been checked.
      add blob_routes text[] not null default '{}',
      -- Until an object has been written, another location may take this one's place.
      add has_objects boolean not null default false;
  `);
}
