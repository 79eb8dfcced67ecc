import { type Context, Hono } from "hono";
import { stream } from "hono/streaming";
import { z } from "zod";
import { RefusedError, UsageError } from "../../core/errors.ts";
import type { InspectedStep } from "../../core/inspection.ts";
import { parseInput } from "../../core/parse.ts";
import { describeStep } from "../display/step.ts";
import type { Drover, RunHandle, RunInfo } from "../index.ts";
import { Action, type ActionResult, type RunPage, type RunRow, type StepRow } from "./api.ts";

const MAX_ROWS = 100;
const HEADLINE_WIDTH = 160;
/** Lets the page notice what is no step, such as a retry or someone's write to the shared state. */
const HEARTBEAT_MS = 4000;

const Count = z.coerce.number().pipe(z.int32().nonnegative());

/** Each route is one call of the SDK, or a few side by side. */
export function runRoutes(source: { drover(): Promise<Drover> }): Hono {
  const runOf = async (context: Context) => (await source.drover()).get(context.req.param("id") ?? "");
  const inspect = async (context: Context) => (await source.drover()).inspect(context.req.param("id") ?? "");
  return new Hono()
    .get("/updates", async (context) => streamUpdates(context, await source.drover()))
    .get("/runs", async (context) => {
      const { limit } = queryOf(context, { limit: Count.default(100) });
      return context.json((await (await source.drover()).list({ limit })).map(rowOf));
    })
    .get("/runs/:id", async (context) => {
      const handle = await runOf(context);
      const inspection = await (await source.drover()).inspect(handle.id);
      const [run, activity, branches] = await Promise.all([
        handle.info(),
        inspection.activity(),
        inspection.branches(),
      ]);
      const lanes = branches.map((branch) => ({ ...branch, run: rowOf(branch.run) }));
      return context.json({ run, activity, lanes, temporalUrl: handle.temporalUrl } satisfies RunPage);
    })
    .get("/runs/:id/steps", async (context) => {
      const { from, to } = queryOf(context, { from: Count, to: Count });
      const steps = await (await inspect(context)).steps(from, Math.min(to, from + MAX_ROWS - 1));
      return context.json(steps.map(stepRowOf));
    })
    .get("/runs/:id/steps/:seq", async (context) => {
      const seq = parseInput(Count, context.req.param("seq"), "The step");
      return context.json((await (await inspect(context)).steps(seq))[0]);
    })
    .get("/runs/:id/changes", async (context) => {
      const optional = Count.optional();
      const query = queryOf(context, { at: optional, from: z.string().optional(), fromAt: optional, offset: optional });
      const from = query.from === undefined ? undefined : { run: query.from, at: query.fromAt };
      return context.json(await (await inspect(context)).changes({ at: query.at, from, offset: query.offset }));
    })
    .get("/runs/:id/proofs", async (context) => context.json(await (await inspect(context)).proofs()))
    .get("/runs/:id/usage", async (context) => context.json(await (await inspect(context)).usage()))
    .get("/runs/:id/state", async (context) =>
      context.json(await (await inspect(context)).state(queryOf(context, { before: Count.optional() }))),
    )
    .get("/runs/:id/artifacts/:hash", async (context) => {
      const content = await (await inspect(context)).artifact(context.req.param("hash"));
      // Never under its own type, which the agent's server chose.
      return context.body(new Uint8Array(content), 200, { "content-type": "application/octet-stream" });
    })
    .post("/runs/:id/actions", async (context) =>
      context.json(await act(await runOf(context), await bodyOf(context, Action)).catch(explainVariables)),
    );
}

/** A line for each step of any run, and an empty one now and then. */
function streamUpdates(context: Context, drover: Drover): Response {
  return stream(context, async (lines) => {
    const left = new AbortController();
    lines.onAbort(() => left.abort());
    const heartbeat = setInterval(() => void lines.writeln(""), HEARTBEAT_MS);
    try {
      await lines.writeln("");
      for await (const { run } of drover.events({ signal: left.signal })) await lines.writeln(run);
    } finally {
      clearInterval(heartbeat);
    }
  });
}

function rowOf({ id, name, labels, status, head, parent, relation, usage, model, updatedAt }: RunInfo): RunRow {
  return { id, name, labels, status, head, parent, relation, usage, model, updatedAt };
}

function stepRowOf(step: InspectedStep): StepRow {
  return {
    seq: step.seq,
    headline: describeStep(step, HEADLINE_WIDTH).headline.map((span) =>
      typeof span === "string" ? { text: span } : { tone: String(span[0]), text: span[1] },
    ),
    changedFiles: step.changedFiles,
    elapsedMs: step.elapsedMs,
  };
}

function queryOf<Shape extends z.ZodRawShape>(context: Context, shape: Shape) {
  return parseInput(z.object(shape), context.req.query(), "The request");
}

export async function bodyOf<Body>(context: Context, schema: z.ZodType<Body>): Promise<Body> {
  return parseInput(schema, await context.req.json<unknown>().catch(() => undefined), "The request");
}

/** Who the trace says it was. */
const by = "inspector";

/** The SDK's cure, to set a variable, is for a caller that has a shell. */
function explainVariables(cause: unknown): never {
  if (!(cause instanceof UsageError && /\b(variable|[A-Z]+_[A-Z_]+)\b/.test(cause.message))) throw cause;
  const cure = "Here, `drover ui` lends a shell's model keys. For other variables, use the command line.";
  throw new UsageError(`${cause.message} ${cure}`, { cause });
}

async function act(run: RunHandle, action: Action): Promise<ActionResult> {
  switch (action.type) {
    case "approve":
      await run.approve({ intent: action.intent, by });
      break;
    case "deny":
      await run.deny(action.reason, { intent: action.intent, by });
      break;
    case "steer":
      await run.steer(action.text, { interrupt: action.interrupt, by });
      break;
    case "pause":
    case "resume":
    case "cancel":
      await run[action.type]();
      break;
    case "revert": {
      const { isComplete, notes } = (await run.revert(action.to, { by })).outcome;
      if (isComplete) break;
      throw new RefusedError(
        ["The run is reverted, but not all is undone. Revert again to retry.", ...notes].join("\n"),
      );
    }
    case "fork": {
      const [first = run] = await run.fork({ at: action.at, steer: action.steer, count: action.count });
      return { run: first.id };
    }
  }
  return { run: run.id };
}
