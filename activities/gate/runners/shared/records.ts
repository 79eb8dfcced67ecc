import { z } from "zod";
import { type TestReport, TestResult } from "../../../../core/gate/test-results.ts";
import { parseJson } from "../../../../core/json.ts";
import type { Traces } from "./runner.ts";

/**
 * A later entry replaces an earlier one with the same id, and one with neither `test` nor `unloaded` withdraws it. So a
 * hook enters a test as failed when it starts, and that stands if the process ends first, whatever its exit code.
 */
const Entry = z.object({
  runner: z.string(),
  id: z.string(),
  test: TestResult.optional(),
  unloaded: z.string().optional(),
});
const Note = z.strictObject({ note: z.string() });

interface Records extends Pick<Traces, "notes" | "documents"> {
  /** By runner. */
  reports: Map<string, TestReport>;
}

/** What the hooks wrote down: one JSON document a line. */
export function readRecords(text: string): Records {
  const records: Records = { reports: new Map(), notes: new Set(), documents: [] };
  const entries = new Map<string, z.infer<typeof Entry>>();
  for (const document of text.split("\n").map((line) => parseJson(line))) {
    const entry = Entry.safeParse(document).data;
    const note = entry ? undefined : Note.safeParse(document).data?.note;
    if (entry) entries.set(entry.id, entry);
    else if (note !== undefined) records.notes.add(note);
    else if (document !== undefined) records.documents.push(document);
  }
  for (const { runner, test, unloaded } of entries.values()) {
    const report = records.reports.get(runner) ?? { tests: [], unloaded: [] };
    records.reports.set(runner, report);
    if (test) report.tests.push(test);
    if (unloaded !== undefined) report.unloaded.push(unloaded);
  }
  return records;
}
