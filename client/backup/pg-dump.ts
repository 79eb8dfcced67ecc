import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { RefusedError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { excerpt } from "../stack/logs.ts";
import { programsDirectory } from "../stack/programs/fetch.ts";
import { obtainProgram, postgresSpec } from "../stack/programs/find.ts";
import { condaSources } from "../stack/programs/sources.ts";
import { type DumpLine, linesOf } from "./dump.ts";

const COPY = /^COPY drover\.(\w+) \((.*)\) FROM stdin;$/;
const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Finds or fetches a `pg_restore` that can read the archive of an earlier release's backup. */
export function obtainPgRestore(path: string, settings: Settings, onProgress: (message: string) => void) {
  const { cacheDirectory } = settings;
  const cacheName = "postgresql_tools";
  const inspect = async (directory: string) => {
    const program = join(directory, "pg_restore");
    const canRead = existsSync(program) && !(await execa(program, ["--list", path], { reject: false })).failed;
    return canRead ? program : undefined;
  };
  return obtainProgram(
    {
      title: `a pg_restore that can read ${path}`,
      cacheName,
      directories: [...postgresSpec(settings).directories, join(programsDirectory(cacheDirectory), cacheName)],
      inspect,
      sources: condaSources("postgresql"),
      cure: "Put the client programs of the Postgres that was backed up, or of a later one, on the PATH.",
    },
    { cacheDirectory, onProgress },
  );
}

/** The program only turns the archive into text, so it needs no way to the server. */
export async function* readPgDump(program: string, path: string): AsyncGenerator<DumpLine> {
  const child = execa(program, ["--data-only", "--file=-", path], { reject: false, buffer: { stdout: false } });
  let isInTable = false;
  for await (const line of linesOf(child.stdout.setEncoding("utf8"))) {
    if (isInTable) {
      isInTable = line !== "\\.";
      if (isInTable) yield line.split("\t").map(unescaped);
      continue;
    }
    const [, table, columns = ""] = COPY.exec(line) ?? [];
    isInTable = table !== undefined;
    if (table !== undefined) yield { table, columns: columns.replaceAll('"', "").split(", ") };
  }
  const { failed, stderr } = await child;
  if (failed) throw new RefusedError(`pg_restore failed.${excerpt(stderr || "It was killed.")}`);
}

function unescaped(field: string): string | null {
  return field === "\\N" ? null : field.replace(/\\(.)/g, (_, letter: string) => ESCAPES[letter] ?? letter);
}
