import { setTimeout } from "node:timers/promises";
import { durationMs } from "../../core/duration.ts";
import { CODE_ARGUMENTS as ARGUMENTS, type CodeToolName } from "../../core/run/other-runs.ts";
import { toolAnswer } from "../../core/run/tool-call.ts";
import { JournalEntry } from "../../core/task/program.ts";
import { clip, plural } from "../../core/text.ts";
import { readLinks } from "../../store/trace/links.ts";
import { Setback } from "../step/effect.ts";
import { inWorkspace, type Tool, tool } from "../step/tool.ts";
import { readWhole } from "../tools/files.ts";
import { question } from "./model.ts";
import { refusableTool } from "./refusable.ts";
import { cancelStarted } from "./runs/control.ts";
import { RUN_TOOLS } from "./runs/index.ts";
import { join, spawn } from "./subtasks.ts";

const LONGEST_TIMER_MS = 3_600_000;

/** The effects that only a task's code has. */
export const CODE_TOOLS: Record<CodeToolName, Tool> = {
  ...RUN_TOOLS,
  model: tool(ARGUMENTS.model, question),
  spawn: { ...refusableTool(ARGUMENTS.spawn, spawn), compensate: cancelStarted },
  join: refusableTool(ARGUMENTS.join, join),

  read_text: tool(
    ARGUMENTS.read_text,
    inWorkspace(async (workspace, { path }, signal) => {
      const file = await readWhole(workspace, path, signal);
      return "content" in file
        ? toolAnswer(`Read ${plural(file.content.length, "byte")}.`, file.content.toString())
        : file;
    }),
  ),

  sleep: tool(ARGUMENTS.sleep, async ({ runtime, draft, signal }, { duration }) => {
    // Counted from the last effect, so that a restart does not begin it again.
    const [last] = await readLinks(runtime.store, JournalEntry, { last: draft.state.journal, count: 1 });
    const endMs = (last?.item.atMs ?? Date.now()) + durationMs(duration);
    while (Date.now() < endMs) await setTimeout(Math.min(endMs - Date.now(), LONGEST_TIMER_MS), undefined, { signal });
    return toolAnswer(`Slept for ${duration}.`);
  }),

  messages: tool(ARGUMENTS.messages, ({ draft }) => {
    const { notices } = draft.state;
    draft.state.notices = [];
    return Promise.resolve(toolAnswer(notices.join("\n\n"), notices));
  }),

  fail: tool(ARGUMENTS.fail, (_, { reason }) => Promise.reject(new Setback("fail", clip(reason, 4000)))),
};
