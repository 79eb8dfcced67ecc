// The process in which one run's custom tools are called. The worker's side is process.ts.
import { AsyncLocalStorage } from "node:async_hooks";
import type { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { orUndefined } from "../../core/errors.ts";
import { tryParse } from "../../core/parse.ts";
import type { CustomTool, ExportedTask } from "../../core/task/definition.ts";
import { formatSize } from "../../core/units.ts";
import { evaluateInNode } from "../../store/program-source.ts";
import { failureOf } from "./failure.ts";
import { type Abort, CHANNEL_FD, type Report, type Request } from "./protocol.ts";
import { onRequestSent } from "./requests.ts";

/** How long a call that has returned waits for what it has left running, so that an error there fails its own step. */
const SETTLE_MS = 1000;
/** The worker must hold a result in its own memory. */
const MAX_RESULT_BYTES = 32 * 1024 * 1024;

interface Exchange {
  request: Request;
  abort: AbortController;
  hasSent?: boolean;
}

/** The call that began whatever is running now. */
const origin = new AsyncLocalStorage<Exchange>();
let current: Exchange | undefined;
let program: (Request & { type: "load" }) | undefined;
let tasks = new Map<string, ExportedTask>();
let prepared: { tool: CustomTool<unknown>; args: unknown } | undefined;

const channel = new Socket({ fd: CHANNEL_FD });
const send = (report: Report) => void channel.write(`${JSON.stringify(report)}\n`);

async function serve(request: Request): Promise<void> {
  const exchange: Exchange = (current = { request, abort: new AbortController() });
  let report: Report;
  try {
    const json = JSON.stringify(await answer(exchange)) ?? "null";
    if (Buffer.byteLength(json) > MAX_RESULT_BYTES)
      throw new RangeError(`The result is larger than ${formatSize(MAX_RESULT_BYTES)}.`);
    report = { type: "answer", json };
  } catch (error) {
    report = { type: "failure", failure: failureOf(error, program, exchange), isFatal: false };
  }
  if (current !== exchange) return;
  current = undefined;
  send(report);
}

async function answer(exchange: Exchange): Promise<unknown> {
  const { request } = exchange;
  switch (request.type) {
    case "load":
      program = request;
      Object.assign(process.env, request.env);
      tasks = evaluateInNode(request);
      return pause(1);
    case "describe": {
      const { toTask, withProgram } = await import("../../core/task/definition.ts");
      const task = tasks.get(request.export);
      // The worker knows where the code is.
      const nowhere = { code: "0".repeat(64), path: "", export: request.export, scripts: {} };
      return task && toTask(withProgram(task, nowhere), "The sub-task");
    }
    case "prepare": {
      const tool = tasks.get(request.export)?.tools?.find(({ name }) => name === request.tool);
      if (tool === undefined) throw new Error(`On this worker, the file defines no tool ${request.tool}.`);
      const parsed = tryParse(tool.input, request.args);
      prepared = parsed.ok ? { tool, args: parsed.value } : undefined;
      return parsed.ok ? null : parsed.problem;
    }
    case "call":
      return call(request, exchange);
  }
}

async function call({ idempotencyKey, timeoutMs, undo }: Request & { type: "call" }, exchange: Exchange) {
  if (prepared === undefined) throw new Error("No call has been prepared.");
  const { tool, args } = prepared;
  const context = { idempotencyKey, env: { ...program?.env }, signal: exchange.abort.signal };
  const running = () => process.getActiveResourcesInfo().length;
  const [before, deadline] = [running(), performance.now() + timeoutMs];
  try {
    return await origin.run(exchange, () =>
      undo ? tool.compensate?.(args, undo.result, context) : tool.run(args, context),
    );
  } finally {
    const until = performance.now() + Math.min(SETTLE_MS, (deadline - performance.now()) / 2);
    await pause(1);
    while (running() > before && performance.now() < until) await pause(5);
  }
}

/** Node reports a rejection that nobody handles before this is over. It does not count as something running. */
function pause(ms: number): Promise<void> {
  return setTimeout(ms, undefined, { ref: false });
}

let lastUncaught: unknown = Symbol();

/** Fails the call that caused the error, and never one that only happens to be under way. */
function onUncaught(error: unknown): void {
  if (error === lastUncaught && error instanceof Error) return;
  lastUncaught = error;
  const failure = { ...failureOf(error, program), isInDoubt: true, isFinal: false };
  const culprit = origin.getStore() ?? current;
  if (culprit === undefined || culprit !== current)
    return send({ type: "late", failure, seq: culprit?.request.type === "call" ? culprit.request.seq : undefined });
  current = undefined;
  send({ type: "failure", failure, isFatal: true });
}

/** A detached child, such as a browser, has left this process's group. The worker is told, so that it ends too. */
function reportDetachedChildren(): void {
  const leaders = new Set<number>();
  const report = () => send({ type: "groups", pids: [...leaders] });
  subscribe("child_process", (message) => {
    const child = (message as { process: ChildProcess }).process;
    child.once("spawn", () => {
      const { pid } = child;
      if (pid === undefined || !orUndefined(() => process.kill(-pid, 0))) return;
      leaders.add(pid);
      report();
      child.once("exit", () => leaders.delete(pid) && report());
    });
  });
}

Error.stackTraceLimit = 30;
process.on("uncaughtException", onUncaught).on("unhandledRejection", onUncaught);
// A real exit would have no stack, and would be charged to whichever call is under way.
process.exit = (code) => {
  const error = new Error(`The tool's code called process.exit(${code ?? ""}).`);
  onUncaught(error);
  throw error;
};
// Opened now, so that the first call to print does not seem to have left them running.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
reportDetachedChildren();
onRequestSent(() => current && (current.hasSent = true));

createInterface({ input: channel })
  .on("error", () => {})
  .on("line", (line) => {
    const message = JSON.parse(line) as Request | Abort;
    if (message.type === "abort") current?.abort.abort(new DOMException(message.message, message.name));
    else void serve(message);
  });
send({ type: "ready" });
