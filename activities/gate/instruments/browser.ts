import { readFileSync } from "node:fs";
import { z } from "zod";
import { ObservationError, type Sight } from "../../../core/gate/observation.ts";
import { oneLine } from "../../../core/text.ts";
import { formatDuration } from "../../../core/units.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import type { BrowserInput } from "./inside/browser.ts";
import { type Call, runProgram } from "./program.ts";

/** For Chromium to start and the server to answer, on top of the check's own wait. */
const ALLOWANCE_MS = 60_000;

const PAGE_SCRIPT = readFileSync(new URL("inside/page.js", import.meta.url), "utf8");

const Answer = z.union([
  z.object({ finding: z.enum(["visible", "unpainted", "absent"]), png: z.string() }),
  z.object({ error: z.string() }),
]);

export async function look(
  copy: Workspace,
  { url, selector, text }: { url: string; selector?: string; text?: string },
  { timeoutMs: waitMs, signal, attach }: Call,
): Promise<Sight> {
  const input: BrowserInput = { url, selector, text, waitMs, pageScript: PAGE_SCRIPT };
  const timeoutMs = waitMs + ALLOWANCE_MS;
  const end = await runProgram(copy, { program: "browser", input, timeoutMs, signal });
  if (end.kind === "timeout") throw new ObservationError(`timed out after ${formatDuration(timeoutMs)}`);
  if (end.kind === "crash") throw new ObservationError(`the browser failed (${end.reason})`);
  const answer = Answer.catch({ error: "the browser's answer could not be read" }).parse(end.answer);
  if ("error" in answer) throw new ObservationError(oneLine(answer.error, 500));
  const picture = await attach("screenshot.png", "image/png", Buffer.from(answer.png, "base64"));
  return { finding: answer.finding, picture };
}
