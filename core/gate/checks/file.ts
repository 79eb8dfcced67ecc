import { z } from "zod";
import { fields, WorkspacePath } from "../../parse.ts";
import { oneLine } from "../../text.ts";
import type { Entry, StoreInstruments } from "../observation.ts";
import { checkType, describeFolder, folder, quoted } from "./check-type.ts";

const MAX_SEARCHED_BYTES = 64 * 1024 * 1024;

const FileCheck = fields({
  type: z.literal("file"),
  path: WorkspacePath,
  folder,
  contains: z.string().min(1).optional().describe("Literal text."),
  sha256: z
    .string()
    .regex(/^[0-9a-fA-F]{64}$/, "expected 64 hex digits")
    .optional(),
  changed: z.boolean().optional().describe("Since the start."),
  absent: z.boolean().optional(),
}).refine(
  ({ absent, contains, sha256 }) => !absent || (contains === undefined && sha256 === undefined),
  "a file that is absent has no content to check",
);

export const fileCheck = checkType(FileCheck, {
  harmlessFields: "type path folder contains sha256 changed absent",
  describe: (check) => oneLine(`file ${check.path}`) + describeFolder(check),
  expects: ({ absent, contains, sha256, changed }) => [
    absent ? "absent" : "exists",
    contains && `contains ${quoted(contains)}`,
    sha256 && `has SHA-256 ${sha256}`,
    changed !== undefined && (changed ? "changed" : "not changed"),
  ],
  comparesWithStart: ({ changed }) => changed !== undefined,
  runsIn: "store",
  async observe(check, { entryAt, read, hasChanged }) {
    const { path, absent, changed } = check;
    const entry = await entryAt(path);
    const problems = [absent ? entry && "exists" : entry ? await contentProblem(check, entry, read) : "does not exist"];
    if (changed !== undefined && changed !== (await hasChanged(path)))
      problems.push(changed ? "not changed" : "changed");
    const actual = problems.filter(Boolean).join(", ");
    return { passed: actual === "", actual: actual || "as expected" };
  },
});

async function contentProblem(
  { contains, sha256 }: z.infer<typeof FileCheck>,
  entry: Entry,
  read: StoreInstruments["read"],
): Promise<string | undefined> {
  if (contains === undefined && sha256 === undefined) return undefined;
  if (entry.type !== "file")
    return entry.type === "link" ? "is a link that leads to no file in the workspace" : "is a folder";
  if (sha256 !== undefined && sha256.toLowerCase() !== entry.hash) return `has SHA-256 ${entry.hash}`;
  if (contains === undefined) return undefined;
  if (entry.size > MAX_SEARCHED_BYTES) return `is over ${MAX_SEARCHED_BYTES / 2 ** 20} MiB, too large to search`;
  const withLf = (text: string) => text.replaceAll("\r\n", "\n");
  return withLf(await read(entry)).includes(withLf(contains)) ? undefined : "does not contain that text";
}
