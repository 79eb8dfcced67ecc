import { z } from "zod";
import { errorMessage } from "../../core/errors.ts";
import { Json, JsonObject } from "../../core/json.ts";
import { assistantText, type Message } from "../../core/model/message.ts";
import { ModelName } from "../../core/model/model.ts";
import { fields } from "../../core/parse.ts";
import { toolAnswer, toolError } from "../../core/run/tool-call.ts";
import { PROGRAM_URL } from "../../core/task/authoring.ts";
import { clip } from "../../core/text.ts";
import { Duration, durationMs } from "../../core/units.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { withOwnPositions } from "../../store/program-source.ts";
import { readProgram } from "../../store/programs.ts";
import type { Store } from "../../store/store.ts";
import type { Draft } from "../../store/trace/draft.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import type { StepContext } from "../step/context.ts";
import { NotYet, StepFailure } from "../step/effect.ts";
import { askModel } from "../step/model-call.ts";
import { tool } from "../step/tool.ts";
import { modelOf } from "./subtasks.ts";

// The effects that only a task's code has, but for those on other runs.

const endOf = ({ wait }: StepContext, duration: Duration) => (wait?.atMs ?? 0) + durationMs(duration);

export const sleep = tool({
  name: "sleep",
  only: "code",
  input: fields({ duration: Duration }),
  until: (context, { duration }) => Promise.resolve({ timeMs: endOf(context, duration) }),
  run: (context, { duration }) =>
    Date.now() < endOf(context, duration)
      ? Promise.reject(new NotYet())
      : Promise.resolve(toolAnswer(`Slept for ${duration}.`)),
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
  input: fields({ reason: z.string(), stack: z.string().optional() }),
  async run({ store, draft }, given) {
    throw new StepFailure("fail", await withOwnFrames(store, draft, given));
  },
});

const MAX_FRAMES = 5;

/** Why a task's function failed, and under that where in the owner's files. */
export async function withOwnFrames(
  store: Store,
  draft: Draft,
  { reason, stack = "" }: { reason: string; stack?: string },
): Promise<string> {
  const { program } = await draft.task();
  const frames = stack.split("\n").filter((line) => /^ +at /.test(line) && line.includes(PROGRAM_URL));
  const text = [clip(reason, 4000), ...frames.slice(0, MAX_FRAMES)].join("\n");
  if (program === undefined || frames.length === 0) return text;
  return withOwnPositions(text, { source: String((await readProgram(store, program.code)) ?? ""), path: program.path });
}

/** One question with no tools. A schema is asked for in words and checked here, which works with every provider. */
export const askModelTool = tool({
  name: "model",
  input: fields({
    prompt: z.string().min(1),
    system: z.string().optional(),
    schema: JsonObject.optional(),
    model: ModelName.optional(),
  }),
  only: "code",
  async run(context, { prompt, system, schema, model }) {
    const { draft, store } = context;
    const choice = await modelOf(context, { model });
    const format = schema
      ? `\n\nAnswer with nothing but JSON that fits this JSON Schema:\n${JSON.stringify(schema)}`
      : "";
    // A script finds its place by counting its earlier turns.
    const earlier = choice.script === undefined ? [] : await readTranscript(store, draft.state.transcript);
    const messages: Message[] = [
      { role: "system", text: system ?? "Answer the question directly.", tools: [] },
      ...earlier,
      { role: "user", text: prompt + format },
    ];
    const { message, stop } = await askModel(context, { messages, choice });
    await draft.append(message);
    const text = assistantText(message);
    if (stop === "length" || stop === "refusal")
      return toolError(stop === "length" ? "The answer was cut off at the length limit." : "The model refused.");
    if (schema === undefined) return toolAnswer(text, text);
    try {
      const value = Json.parse(JSON.parse(text.trim().replace(/^```\w*\n([^]*)\n```$/, "$1")));
      const problem = compileSchema(schema, "answer")(value);
      return problem === undefined
        ? toolAnswer(text, value)
        : toolError(`The model's answer does not fit the schema: ${problem}`);
    } catch (error) {
      return toolError(`The model's answer is not JSON: ${errorMessage(error)}`);
    }
  },
});
