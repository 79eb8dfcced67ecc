import type { MigrationBuilder } from "node-pg-migrate";

export function up(migration: MigrationBuilder): void {
  migration.sql(`
    -- The journal of apply. A row is written before the first of the user's files is.
    create table drover.applications (
      id uuid primary key,
      position bigint generated always as identity,
      directory text not null,
      run_id text collate "C" not null,
      seq integer not null,
      -- The run's files as far as they were handed over: the base of the next merge.
      applied drover.hash not null,
      -- The user's files before and after, at the paths that the run changed.
      before drover.hash not null,
      after drover.hash not null,
      state text not null check (state in ('writing', 'applied', 'undone')),
      created_at timestamptz not null default clock_timestamp()
    );
    create index on drover.applications (directory, position);

    -- What an imported workspace cannot tell about a repository that lies outside it.
    create table drover.outer_repositories (workspace drover.hash primary key, facts drover.hash not null);
  `);
}
