import type { CapturedOutput, Command } from "../sandbox/sandbox.ts";

/** The kernel takes 128 KiB in one argument. */
const LONGEST_ARGUMENT_BYTES = 100_000;

export function bash(script: string): Pick<Command, "argv" | "stdin"> {
  if (Buffer.byteLength(script) <= LONGEST_ARGUMENT_BYTES) return { argv: ["bash", "-c", script] };
  return { argv: ["bash", "-c", 'eval "$(cat)"'], stdin: Buffer.from(script) };
}

/** The same program, started in a folder of the workspace. One that the agent has removed is made again. */
export function startedIn(folder: string | undefined, argv: string[]): string[] {
  if (folder === undefined || folder === ".") return argv;
  const script = '[ -d "$1" ] || mkdir -p "$1"; cd "$1" && shift && exec -- "$@"';
  return ["bash", "-c", script, "bash", `./${folder}`, ...argv];
}

export function outputText({ head, tail, totalBytes }: CapturedOutput): string {
  const missing = totalBytes - head.length - tail.length;
  return Buffer.concat([head, Buffer.from(missing > 0 ? `\n[${missing} bytes left out]\n` : ""), tail]).toString();
}
