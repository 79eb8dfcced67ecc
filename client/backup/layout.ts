import { join } from "node:path";
import { z } from "zod";

/** Written last: a directory without it holds no backup. */
export const Manifest = z.object({
  /** The number of migrations, whose tables the dump has the rows of. */
  format: z.number(),
  storeId: z.uuid(),
  generation: z.number(),
  /** All that was committed before this is in the backup. */
  takenAt: z.iso.datetime(),
});
export type Manifest = z.infer<typeof Manifest>;

export function backupLayout(directory: string) {
  return {
    manifest: join(directory, "backup.json"),
    rows: join(directory, "rows.jsonl.gz"),
    /** In place of that, up to format 6. */
    pgDump: join(directory, "store.dump"),
    objects: join(directory, "objects"),
  };
}
