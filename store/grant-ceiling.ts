import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { errorMessage, UsageError } from "../core/errors.ts";
import { Grants } from "../core/grants.ts";
import { parseInput } from "../core/parse.ts";
import type { Settings } from "./settings.ts";

/** The most that any task may be granted. Throws `UsageError` for a file that is missing or wrong. */
export function readGrantCeiling({ grantCeilingFile: file }: Settings): Grants | undefined {
  if (file === undefined) return undefined;
  let content: unknown;
  try {
    content = parse(readFileSync(file, "utf8"), { prettyErrors: false });
  } catch (cause) {
    const cure = "It must name a YAML or JSON file in the form of a task's `grants`.";
    throw new UsageError(`DROVER_GRANT_CEILING: cannot read ${file} (${errorMessage(cause)}). ${cure}`, { cause });
  }
  return parseInput(Grants, content ?? {}, `DROVER_GRANT_CEILING (${file})`);
}
