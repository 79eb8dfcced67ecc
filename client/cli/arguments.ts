import { InvalidArgumentError } from "@commander-js/extra-typings";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { LimitChanges } from "../../core/task/limits.ts";
import type { Drover } from "../sdk/drover.ts";
import type { RunHandle } from "../sdk/run-handle.ts";

/** `RUN` or `RUN@N`. */
export async function resolveRef(drover: Drover, ref: string): Promise<{ run: RunHandle; at: number | undefined }> {
  const [, name = "", step] = /^([^@]*)(?:@(.*))?$/s.exec(ref) ?? [];
  if (step !== undefined && !/^\d+$/.test(step)) {
    throw new UsageError(`"${ref}" is not a step. Write RUN@N, where N is a step's number as \`drover log\` shows it.`);
  }
  return { run: await drover.get(name), at: step === undefined ? undefined : Number(step) };
}

export function repeatable(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

export function label(assignment: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(assignment) ?? [];
  if (name === undefined) throw new InvalidArgumentError("Expected NAME=VALUE.");
  return { ...earlier, [name]: value };
}

export function wholeNumber(value: string): number {
  if (!/^\d{1,9}$/.test(value)) throw new InvalidArgumentError("Expected a whole number.");
  return Number(value);
}

/** `flag` names the argument in the message. */
export function jsonArgument(text: string | undefined, flag: string): unknown {
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch (cause) {
    throw new UsageError(`${flag} is not JSON (${errorMessage(cause)}). A string needs its quotes: '"text"'.`, {
      cause,
    });
  }
}

export function parseLimits(assignments: string[] | undefined): LimitChanges | undefined {
  const entries = assignments?.map((assignment) => {
    const [, name, value = ""] = /^([^=]+)=(.+)$/.exec(assignment) ?? [];
    if (name === undefined) throw new UsageError(`--limit takes NAME=VALUE, such as steps=4000, not "${assignment}".`);
    return [name, /^\d[\d_]*(\.\d+)?$/.test(value) ? Number(value.replaceAll("_", "")) : value];
  });
  return entries && parseInput(LimitChanges, Object.fromEntries(entries), "--limit");
}
