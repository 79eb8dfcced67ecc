import { setTimeout } from "node:timers/promises";
import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import { Json, parseJson } from "../../core/json.ts";
import { clipped } from "../../core/run/long-results.ts";
import { type ToolOutcome, wrongArguments } from "../../core/run/tool-call.ts";
import { DEFAULT_RETRY_DELAY, DEFAULT_TOOL_TIMEOUT, type Program, type Tier } from "../../core/task/program.ts";
import { clip } from "../../core/text.ts";
import { durationMs } from "../../core/units.ts";
import type { StepContext } from "../step/context.ts";
import type { Tool } from "../step/tool.ts";
import type { Reply } from "../tool-process/process.ts";
import { openProgram } from "./program.ts";

/** A policy's own first delay may be longer. */
const MAX_RETRY_DELAY_MS = 60_000;
const MAX_STACK_LENGTH = 8000;

interface Call {
  program: Program;
  tool: Program["tools"][number];
  args: Json;
  tier: Tier;
  idempotencyKey: string;
  undo?: { result?: Json };
}

/** One of the task's own tools. It is the owner's code, and runs in a process beside the worker. */
export async function customTool({ draft }: StepContext, name: string): Promise<Tool<Json> | undefined> {
  const { program } = await draft.task();
  const tool = program?.tools.find((each) => each.name === name);
  if (program === undefined || tool === undefined) return undefined;
  const { tier } = tool;
  return {
    name,
    // Its schema can hold code too, so the process checks the arguments.
    input: Json,
    parameters: tool.parameters,
    tier,
    needsPlan: tier !== "reversible",
    run: (context, args) => withRetries(context, { program, tool, args, tier, idempotencyKey: context.idempotencyKey }),
    async compensate(context, { seq, intent: { args }, outcome }) {
      const idempotencyKey = `${context.position.run.id}@${seq}-undo`;
      const undo = { result: outcome.value };
      const { outcome: undone } = await tryOnce(context, {
        program,
        tool,
        args,
        tier: "irreversible",
        idempotencyKey,
        undo,
      });
      return { ...undone, uncut: undefined };
    },
  };
}

async function withRetries(context: StepContext, call: Call): Promise<ToolOutcome> {
  const { attempts = 1, delay = DEFAULT_RETRY_DELAY } = (call.tier === "reversible" && call.tool.retry) || {};
  const firstMs = durationMs(delay);
  for (let attempt = 1; ; attempt++) {
    const { outcome, isFinal } = await tryOnce(context, call);
    if (isFinal || attempt >= attempts) {
      if (outcome.isError && attempt > 1) context.notes.push(`It was tried ${attempt} times.`);
      return outcome;
    }
    const waitMs = Math.max(firstMs, Math.min(firstMs * 2 ** (attempt - 1), MAX_RETRY_DELAY_MS));
    await setTimeout(waitMs, undefined, { signal: context.signal });
  }
}

async function tryOnce(context: StepContext, call: Call): Promise<{ outcome: ToolOutcome; isFinal: boolean }> {
  const { program, tool, args, tier, idempotencyKey, undo } = call;
  const timeoutMs = durationMs(tool.timeout ?? DEFAULT_TOOL_TIMEOUT);
  const first = { type: "prepare", export: program.export, tool: tool.name, args } as const;
  using opened = await openProgram(context, program, { first, timeoutMs });
  const { reply: prepared, ask } = opened;
  if (!("json" in prepared)) {
    // Only the owner can mend that, so the run pauses.
    if (prepared.code === "MODULE_NOT_FOUND" && !undo)
      throw new UsageError(`${prepared.message.split("\n")[0]}. Install it where this worker finds it from that file.`);
    return { outcome: await outcomeOf(context, prepared, { hasActed: false }), isFinal: false };
  }
  const problem = z.string().nullable().parse(JSON.parse(prepared.json));
  if (problem !== null) return { outcome: wrongArguments(tool.name, problem), isFinal: true };

  const hasActed = tier !== "reversible";
  if (hasActed) await context.outside.announce({ tier });
  const reply = await ask({ type: "call", seq: context.draft.seq, idempotencyKey, timeoutMs, undo });
  return { outcome: await outcomeOf(context, reply, { hasActed }), isFinal: "json" in reply || reply.isFinal === true };
}

/** Secrets are hidden before a text is cut, since half of one would not be recognised. */
async function outcomeOf(context: StepContext, reply: Reply, { hasActed }: { hasActed: boolean }) {
  const redactor = await context.secrets.redactor();
  if ("json" in reply) {
    // On the JSON text, which covers keys too. If a secret was a bare number, the result is no JSON any more.
    const text = redactor.text(JSON.stringify(redactor.json(JSON.parse(reply.json))));
    const parsed = parseJson(text);
    const value = parsed === undefined ? text : Json.parse(parsed);
    return { ...clipped(typeof value === "string" ? value : text), isError: false, value };
  }
  const { message, stack } = redactor.json(reply);
  const failed = { ...clipped(message), isError: true, stack: stack && clip(stack, MAX_STACK_LENGTH) };
  if (!hasActed || !reply.isInDoubt) return failed;
  const doubt = "It may or may not have taken effect. Find out what happened before you repeat it.";
  return { ...failed, text: `The outcome is unknown. ${failed.text}\n${doubt}`, fate: "unknown" as const };
}
