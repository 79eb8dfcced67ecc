import { z } from "zod";
import { Hash } from "../json.ts";
import { allowsTool } from "../offered-tools.ts";
import { oneLine } from "../text.ts";
import type { CheckCommand, CheckSetting, CheckType } from "./checks/check-type.ts";
import { commandCheck } from "./checks/command.ts";
import { fileCheck } from "./checks/file.ts";
import { httpCheck } from "./checks/http.ts";
import { screenshotCheck } from "./checks/screenshot.ts";
import { sqlCheck } from "./checks/sql.ts";
import { stateCheck } from "./checks/state.ts";
import { CheckObservation } from "./observation.ts";

/** The types of check. A model is shown them in this order. */
const CHECK_TYPES = [commandCheck, fileCheck, httpCheck, sqlCheck, screenshotCheck, stateCheck];

type Declared = (typeof CHECK_TYPES)[number];
const BY_NAME = Object.fromEntries(CHECK_TYPES.map((each) => [each.schema.shape.type.value, each])) as Record<
  Declared["schema"]["shape"]["type"]["value"],
  Declared
>;
const SCHEMAS = CHECK_TYPES.map(({ schema }) => schema) as [Declared["schema"], ...Declared["schema"][]];
const NAMES = Object.keys(BY_NAME)
  .join(", ")
  .replace(/, (\w+)$/, " or $1");

/** A claim that the runtime can test with no model. */
export const Check = z.discriminatedUnion("type", SCHEMAS, {
  error: `expected a check of type ${NAMES}, such as { "type": "command", "run": "npm test" }`,
});
export type Check = z.infer<typeof Check>;

/** Goes up when a runner's tests get other names, since a report can only be compared with one of its own version. */
export const REPORT_VERSION = 2;

/** What the runtime saw when it ran one check on one tree. */
export const Evidence = z.object({
  check: Check,
  tree: Hash,
  /** That tree is the old source with the new tests. */
  isBefore: z.boolean().optional(),
  ...CheckObservation.shape,
  reportVersion: z.number().optional(),
  collectedAt: z.string(),
  durationMs: z.number(),
});
export type Evidence = z.infer<typeof Evidence>;

export function typeOf(check: Check): CheckType<Check> {
  return BY_NAME[check.type].type;
}

export function hasFolder(check: Check): boolean {
  return "folder" in BY_NAME[check.type].schema.shape;
}

export function commandOf(check: Check): CheckCommand | undefined {
  return typeOf(check).command?.(check);
}

export function readsOutside(check: Check, task: CheckSetting): boolean {
  return typeOf(check).readsOutside?.(check, task) ?? false;
}

export function describeCheck(check: Check): string {
  return typeOf(check).describe(check);
}

export function expectationOf(check: Check): string {
  return typeOf(check).expects(check).filter(Boolean).join(", ");
}

/** The types that the agent of this task cannot put in its plan. */
export function checkTypesBeyond(task: CheckSetting): string[] {
  return Object.entries(BY_NAME).flatMap(([name, { type }]) => (type.isOffered?.(task) === false ? name : []));
}

/** Why the agent may not plan this check. A plan must be no way to do what `builtinTools` has taken from it. */
export function planProblem(
  check: Check,
  task: Omit<CheckSetting, "checks"> & { checks?: Check[] },
): string | undefined {
  const command = commandOf(check);
  if (command && !allowsTool(task, "bash")) {
    const owners = (task.checks ?? []).flatMap((each) => commandOf(each) ?? []);
    if (owners.some(({ run }) => run === command.run)) return undefined;
    const allowed = owners.map(({ run }) => `\`${oneLine(run, 500)}\``).join(", ") || "none";
    return `you have no bash, so a check can run only the owner's commands: ${allowed}`;
  }
  return checkTypesBeyond(task).includes(check.type) ? `this task has no checks of type ${check.type}` : undefined;
}

/** Hidden tests join the owner's commands, and nothing that the agent wrote or can read. */
export function getsHiddenTests(check: Check, source: string, { hidden = {} }: { hidden?: object }): boolean {
  return source === "owner" && commandOf(check) !== undefined && Object.keys(hidden).length > 0;
}

/** Whether the check acted on the outside world. */
export function isIrreversible({ connections = [] }: Evidence): boolean {
  return connections.some(({ isHarmless }) => !isHarmless);
}
