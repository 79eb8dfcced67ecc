import { setTimeout } from "node:timers/promises";
import { z } from "zod";
import { Duration, durationMs } from "../../core/duration.ts";
import { fields } from "../../core/parse.ts";
import { toolAnswer } from "../../core/run/tool-call.ts";
import { JournalEntry } from "../../core/task/program.ts";
import { clip } from "../../core/text.ts";
import { readLinks } from "../../store/trace/links.ts";
import { StepFailure } from "../step/effect.ts";
import { tool } from "../step/tool.ts";

// Small effects that only a task's code has.

const LONGEST_TIMER_MS = 3_600_000;
/** Code that sleeps so briefly is likely waiting for one of its services, which must stay up. */
const LONGEST_NAP_MS = 60_000;

export const sleep = tool({
  name: "sleep",
  only: "code",
  input: fields({ duration: Duration }),
  load: "wait",
  isBrief: ({ duration }) => durationMs(duration) <= LONGEST_NAP_MS,
  async run({ store, draft, signal }, { duration }) {
    // Counted from the last effect, so that a restart does not begin it again.
    const [last] = await readLinks(store, JournalEntry, { last: draft.state.journal, count: 1 });
    const endMs = (last?.item.atMs ?? Date.now()) + durationMs(duration);
    while (Date.now() < endMs) await setTimeout(Math.min(endMs - Date.now(), LONGEST_TIMER_MS), undefined, { signal });
    return toolAnswer(`Slept for ${duration}.`);
  },
});

export const messages = tool({
  name: "messages",
  only: "code",
  input: fields({}),
  run({ draft }) {
    const notices = [...draft.state.notices];
    draft.emit({ type: "notices-read" });
    return Promise.resolve(toolAnswer(notices.join("\n\n"), notices));
  },
});

/** What a throw in the function becomes. */
export const fail = tool({
  name: "fail",
  only: "code",
  input: fields({ reason: z.string() }),
  run: (_, { reason }) => Promise.reject(new StepFailure("fail", clip(reason, 4000))),
});
