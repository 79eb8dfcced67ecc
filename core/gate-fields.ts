import { z } from "zod";
import { Hash } from "./json.ts";
import { ProgramText } from "./parse.ts";

/** Hidden tests are stored as a tree with one entry, of this name. */
export const HIDDEN_ENTRY = "tests";

const Globs = z.array(ProgramText.max(1000)).max(1000);

/** The gate's fields of a task. */
export const GATE_FIELDS = {
  /** Globs of paths that the owner's checks see as they were at the start, besides tests and runners' settings. */
  protect: Globs.optional(),
  /** Globs of paths that lose that default protection. `protect` wins over it. */
  unprotect: Globs.optional(),
  /** Tests that need not pass: their names, or `failing` for those that fail at the start. */
  tolerate: z.union([z.literal("failing"), z.array(z.string().min(1))]).optional(),
  /** Tests that only the verifier can read: each place in the workspace, and the file or folder that goes there. */
  hidden: z
    .record(
      z.string().refine(isInsideWorkspace, "expected a path inside the workspace, such as test/hidden"),
      z.union([ProgramText, z.object({ from: z.string(), stored: Hash })]),
    )
    .optional(),
};

function isInsideWorkspace(path: string): boolean {
  return !path.includes("\0") && path.split("/").every((name) => !["", ".", "..", ".git"].includes(name));
}
