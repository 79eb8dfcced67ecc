import { readFile } from "node:fs/promises";
import type { Artifact } from "../../../core/gate/observation.ts";
import { parseJson } from "../../../core/json.ts";
import { oneLine } from "../../../core/text.ts";
import { outputText } from "../../workspace/bash.ts";
import type { Workspace } from "../../workspace/workspace.ts";

const MAX_ANSWER_BYTES = 32 * 1024 * 1024;

/** What an instrument is given besides its subject. */
export interface Call {
  timeoutMs: number;
  signal: AbortSignal;
  attach: (name: string, mediaType: string, content: string | Buffer) => Promise<Artifact>;
}

interface ProgramCall extends Omit<Call, "attach"> {
  /** A file of inside/. It reads JSON from standard input and prints JSON. */
  program: "request" | "browser" | "relay";
  input: unknown;
}

type ProgramEnd = { kind: "answer"; answer: unknown } | { kind: "timeout" } | { kind: "crash"; reason: string };

/**
 * Runs a program of the runtime's own inside the sandbox. Its source is an argument of the worker's own Node and
 * imports only built-in modules, so no file of the agent's can stand in for any part of it.
 */
export async function runProgram(workspace: Workspace, call: ProgramCall): Promise<ProgramEnd> {
  const source = await readFile(new URL(`inside/${call.program}.js`, import.meta.url), "utf8");
  const { exitCode, timedOut, stdout, stderr } = await workspace.run({
    argv: [process.execPath, "--input-type=module", "--eval", source],
    env: { NODE_OPTIONS: "" },
    // It takes its own folder for all that the agent could write.
    isAtRoot: true,
    stdin: Buffer.from(JSON.stringify(call.input)),
    timeoutMs: call.timeoutMs,
    signal: call.signal,
    keepBytes: MAX_ANSWER_BYTES,
  });
  if (timedOut) return { kind: "timeout" };
  const answer = parseJson(outputText(stdout));
  if (answer !== undefined) return { kind: "answer", answer };
  return { kind: "crash", reason: oneLine(`exit code ${exitCode} ${outputText(stderr).slice(-500)}`, 500) };
}
