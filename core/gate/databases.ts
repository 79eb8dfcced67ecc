import { z } from "zod";
import { fields, ProgramText } from "../parse.ts";

export const DatabaseSource = z.union(
  [
    /** A Postgres outside the sandbox. The variable holds its URL, in the environment of whoever starts the run. */
    fields({ env: z.string().regex(/^[A-Za-z_]\w*$/, "expected the name of a variable, not its value") }),
    /** A Postgres that is one of the task's services. */
    fields({
      service: z.string(),
      user: ProgramText.optional(),
      password: ProgramText.optional(),
      database: ProgramText.optional(),
    }),
  ],
  { error: "expected { env: VARIABLE } or { service: NAME }, the latter with any of user, password and database" },
);
export type DatabaseSource = z.infer<typeof DatabaseSource>;

export function databaseOf(
  { databases = {} }: { databases?: Record<string, DatabaseSource> },
  name: string,
): DatabaseSource | undefined {
  return Object.hasOwn(databases, name) ? databases[name] : undefined;
}
