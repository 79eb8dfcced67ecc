import { RefusedError } from "./errors.ts";
import { oneLine } from "./text.ts";

type Conflicts = { path: string; reason: string }[];

export class MergeConflictError extends RefusedError {
  constructor(readonly conflicts: Conflicts) {
    super(
      `The runs conflict, so nothing was merged. --resolve hands the conflicts to an agent.\n${listConflicts(conflicts)}`,
    );
  }
}

export function listConflicts(conflicts: Conflicts): string {
  const lines = conflicts.slice(0, 50).map(({ path, reason }) => `  ${oneLine(path, 400)}: ${reason}`);
  return [...lines, ...(conflicts.length > 50 ? [`  and ${conflicts.length - 50} more`] : [])].join("\n");
}
