import { isUtf8 } from "node:buffer";
import { z } from "zod";
import { fields, ProgramText } from "../../core/parse.ts";
import { isResultPath, linesOfResult, pageOf, resultPath } from "../../core/run/long-results.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { plural } from "../../core/text.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import { mediaTypeOf } from "../model/images.ts";
import type { Command } from "../sandbox/sandbox.ts";
import type { StepContext } from "../step/context.ts";
import { tool } from "../step/tool.ts";
import { outputText } from "../workspace/bash.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { describeLines, replaceText } from "./edit.ts";
import { nearestText } from "./nearest.ts";

// The worker never opens a path that a model chose. These tools are commands too, so the kernel confines them alike.

export const MAX_FILE_BYTES = 32 * 1024 * 1024;
const TIMEOUT_MS = 60_000;

const PREAMBLE = [
  // The system's own programs, whatever the agent has put on its PATH.
  "PATH=/usr/bin:/bin:$PATH",
  'case $1 in "./~/"*) set -- "$HOME/${1#./?/}";; esac',
  // A FIFO or a device would block or never end.
  'if [ -e "$1" ] && [ ! -f "$1" ]; then echo "$1 is not a regular file" >&2; exit 1; fi',
].join("; ");
const READ = `exec head -c ${MAX_FILE_BYTES + 1} -- "$1"`;
/** In place, so that a link stays a link and the file keeps its mode. */
const WRITE = `[ -d "\${1%/*}/" ] || mkdir -p -- "\${1%/*}" && exec cat >"$1"`;

type Runner = Pick<Workspace, "run">;
type Access = { content: Buffer } | ToolOutcome;

async function access(workspace: Runner, script: string, path: string, command: Partial<Command>): Promise<Access> {
  const anchored = path.startsWith("/") ? path : `./${path}`;
  const { exitCode, stdout, stderr } = await workspace.run({
    argv: ["/bin/sh", "-c", `${PREAMBLE}; ${script}`, "sh", anchored],
    timeoutMs: TIMEOUT_MS,
    keepBytes: MAX_FILE_BYTES + 2,
    ...command,
  });
  if (exitCode !== 0)
    return toolError(
      outputText(stderr)
        .replace(/^(head|sh|cat|mkdir): (\d+: )?/gm, "")
        .trim(),
    );
  if (stdout.totalBytes <= MAX_FILE_BYTES) return { content: Buffer.concat([stdout.head, stdout.tail]) };
  return toolError(`${path} is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB. Use bash, with head, tail, grep or sed.`);
}

const Path = ProgramText.max(4096);

export const readFile = tool({
  name: "read_file",
  description: "Read a text file, or see an image.",
  input: fields({
    path: Path,
    offset: z.int().positive().optional().describe("First line, from 1."),
    limit: z.int().positive().optional().describe("Lines."),
  }),
  async run(context, args) {
    const { path } = args;
    if (isResultPath(path)) return readResult(context, args);
    const file = await access(await context.files.workspace(), READ, path, { signal: context.signal });
    if (!("content" in file)) return file;
    const { content } = file;
    if (content.length === 0) return toolAnswer("[The file is empty.]");
    const size = plural(content.length, "byte");
    const isText = isUtf8(content);
    if (!isText && mediaTypeOf(content))
      return { ...toolAnswer(`${path} is an image of ${size}.`), pictures: [content] };
    if (!isText && content.includes(0)) return toolError(`${path} is a binary file of ${size}. Look at it with bash.`);
    return pageOf(content.toString().split(/(?<=\n)/), args);
  },
});

/** Only what this conversation has been shown a part of. */
async function readResult({ store, draft }: StepContext, args: Parameters<typeof pageOf>[1]): Promise<ToolOutcome> {
  const messages = await readTranscript(store, draft.state.transcript);
  const uncut = messages
    .flatMap((message) => (message.role === "tool" && message.uncut) || [])
    .find((hash) => resultPath(hash) === args.path);
  if (uncut === undefined) return toolError(`${args.path} is not in this conversation. Make its call again.`);
  return pageOf(linesOfResult(await store.blobs.readJson(uncut, z.string())), args);
}

export const readText = tool({
  name: "read_text",
  only: "code",
  input: fields({ path: z.string() }),
  async run({ files, signal }, { path }) {
    const file = await access(await files.workspace(), READ, path, { signal });
    if (!("content" in file)) return file;
    return toolAnswer(`Read ${plural(file.content.length, "byte")}.`, file.content.toString());
  },
});

export const writeFile = tool({
  name: "write_file",
  description: "Create or replace a whole file. Missing folders are made.",
  input: fields({ path: Path, content: z.string() }),
  needsPlan: true,
  changesFiles: true,
  async run({ files, signal }, args) {
    const stdin = Buffer.from(args.content);
    const written = await access(await files.workspace(), WRITE, args.path, { stdin, signal });
    return "content" in written ? toolAnswer(`Wrote ${plural(stdin.length, "byte")} to ${args.path}.`) : written;
  },
});

export const editFile = tool({
  name: "edit_file",
  description: "Replace the exact text `old`, which must occur once unless `all` is set.",
  input: fields({
    path: Path,
    old: z.string().min(1),
    new: z.string(),
    all: z.boolean().optional(),
  }),
  needsPlan: true,
  changesFiles: true,
  async run({ files, secrets, signal }, args) {
    const workspace = (await files.workspace()).verbatim;
    const file = await access(workspace, READ, args.path, { signal });
    if (!("content" in file)) return file;
    // Where a command wrote this mount's own path into the file, the model has read the canonical one.
    const local = { old: workspace.local(args.old), new: workspace.local(args.new) };
    const isLocal = local.old !== args.old && file.content.includes(local.old);
    const edit = replaceText(file.content, isLocal ? { ...args, ...local } : args);
    if ("problem" in edit) {
      // Cleaned first, since a secret that the quote cut in half would not be recognised.
      const hint = edit.isMiss
        ? describeNearest(await secrets.redact(await files.clean(String(file.content))), args.old)
        : "";
      return toolError(`${args.path} was not changed: ${edit.problem}${hint}`);
    }
    const written = await access(workspace, WRITE, args.path, { stdin: edit.content, signal });
    return "content" in written ? toolAnswer(`Edited ${args.path} at ${describeLines(edit.lines)}.`) : written;
  },
});

function describeNearest(content: string, old: string): string {
  const nearest = nearestText(content, old);
  return nearest
    ? ` Copy it exactly, with its indentation. The nearest text starts at line ${nearest.line}:\n${nearest.text}`
    : " Nothing in it is close. Read the file.";
}
