import { readFileSync } from "node:fs";
import { z } from "zod";
import { durationMs, formatDuration } from "../../../core/duration.ts";
import { SCREENSHOT_TIMEOUT, type ScreenshotCheck } from "../../../core/gate/check.ts";
import { oneLine } from "../../../core/text.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import type { BrowserInput } from "./inside/browser.ts";
import { runProgram } from "./program.ts";
import type { Observation, ObserveContext } from "./types.ts";

/** For Chromium to start and the server to answer, on top of the check's own wait. */
const ALLOWANCE_MS = 60_000;

const PAGE_SCRIPT = readFileSync(new URL("inside/page.js", import.meta.url), "utf8");

const Answer = z.union([
  z.object({ finding: z.enum(["visible", "unpainted", "absent"]), png: z.string() }),
  z.object({ error: z.string() }),
]);

const FINDINGS = {
  visible: "visible",
  unpainted: "in the page, but covered, clipped or not painted",
  absent: "not in the page, or hidden",
};

export async function observeScreenshot(
  copy: Workspace,
  { url, selector, text, timeout = SCREENSHOT_TIMEOUT }: ScreenshotCheck,
  { batch, signal }: ObserveContext,
): Promise<Observation> {
  const input: BrowserInput = { url, selector, text, waitMs: durationMs(timeout), pageScript: PAGE_SCRIPT };
  const timeoutMs = input.waitMs + ALLOWANCE_MS;
  const end = await runProgram(copy, { program: "browser", input, timeoutMs, signal });
  if (end.kind === "timeout") return { passed: false, actual: `timed out after ${formatDuration(timeoutMs)}` };
  if (end.kind === "crash") return { passed: false, actual: `the browser failed (${end.reason})` };
  const answer = Answer.catch({ error: "the browser's answer could not be read" }).parse(end.answer);
  if ("error" in answer) return { passed: false, actual: oneLine(answer.error, 500) };
  const hash = await batch.put(Buffer.from(answer.png, "base64"));
  return {
    passed: answer.finding === "visible",
    actual: FINDINGS[answer.finding],
    artifacts: [{ name: "screenshot.png", mediaType: "image/png", hash }],
  };
}
