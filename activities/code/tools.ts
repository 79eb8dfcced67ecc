import { z } from "zod";
import { fields } from "../../core/parse.ts";
import { toolAnswer } from "../../core/run/tool-call.ts";
import { clip } from "../../core/text.ts";
import { Duration, durationMs } from "../../core/units.ts";
import { StepFailure } from "../step/effect.ts";
import { tool } from "../step/tool.ts";

// Small effects that only a task's code has.

export const sleep = tool({
  name: "sleep",
  only: "code",
  input: fields({ duration: Duration }),
  until: ({ wait }, { duration }) => Promise.resolve({ timeMs: (wait?.atMs ?? 0) + durationMs(duration) }),
  run: (_, { duration }) => Promise.resolve(toolAnswer(`Slept for ${duration}.`)),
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
