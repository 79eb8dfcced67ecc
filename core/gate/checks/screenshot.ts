import { z } from "zod";
import { fields, ProgramText } from "../../parse.ts";
import { HttpUrl, LOOPBACK_URL } from "../../sandbox/http.ts";
import { allowsTool } from "../../offered-tools.ts";
import { oneLine } from "../../text.ts";
import { Duration, durationMs } from "../../units.ts";
import { checkType, leavesSandbox, quoted } from "./check-type.ts";

const TIMEOUT = "10s";

const FINDINGS = {
  visible: "visible",
  unpainted: "in the page, but covered, clipped or not painted",
  absent: "not in the page, or hidden",
};

const ScreenshotCheck = fields({
  type: z.literal("screenshot"),
  url: HttpUrl.regex(LOOPBACK_URL, "must be on localhost").describe("On localhost. prove shows it to you."),
  selector: ProgramText.max(2000).optional().describe("CSS."),
  text: ProgramText.max(2000).optional().describe("This or selector must be visible."),
  timeout: Duration.optional(),
}).refine(
  ({ selector, text }) => selector !== undefined || text !== undefined,
  "needs a selector or a text: a picture alone proves nothing",
);

export const screenshotCheck = checkType(ScreenshotCheck, {
  harmlessFields: "type url selector text timeout",
  describe: ({ url }) => oneLine(`screenshot of ${url}`),
  expects: ({ text, selector }) => [`${[text && quoted(text), selector].filter(Boolean).join(" in ")} is visible`],
  isOffered: (task) => allowsTool(task, "start_service") || Boolean(task.services?.length),
  readsOutside: leavesSandbox,
  runsIn: "sandbox",
  async observe(check, { look }) {
    const { finding, picture } = await look(check, durationMs(check.timeout ?? TIMEOUT));
    return { passed: finding === "visible", actual: FINDINGS[finding], artifacts: [picture] };
  },
});
