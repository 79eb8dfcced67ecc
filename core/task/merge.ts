import { RefusedError } from "../errors.ts";
import { excessOver, Grants } from "../sandbox/grants.ts";
import type { Task } from "./task.ts";

/** What a merge of two runs must meet: all that either had to, with only the powers that both had. */
export function mergedTask(ours: Task, theirs: Task, prompt: string): Task {
  for (const field of ["state", "role"] as const)
    if ((ours.state ?? theirs.state) && JSON.stringify(ours[field]) !== JSON.stringify(theirs[field]))
      throw differing(field);
  const services = byName("services", ...[ours, theirs].map((task) => task.services?.map((s) => [s.name, s] as const)));
  const named = <Value>(field: string, a?: Record<string, Value>, b?: Record<string, Value>) =>
    (a ?? b) && Object.fromEntries(byName(field, Object.entries(a ?? {}), Object.entries(b ?? {})));
  return {
    prompt,
    system: ours.system ?? theirs.system,
    exclude: ours.exclude,
    setup: union(ours.setup, theirs.setup),
    services: [...services.values()],
    builtinTools: toolsOfBoth(ours.builtinTools, theirs.builtinTools),
    askOwner: ours.askOwner === theirs.askOwner ? ours.askOwner : false,
    checks: union(ours.checks, theirs.checks),
    protect: union(ours.protect, theirs.protect),
    unprotect: inBoth(ours.unprotect, theirs.unprotect),
    approve: union(ours.approve, theirs.approve),
    tolerate: toleratedByBoth(ours.tolerate, theirs.tolerate),
    expectChange: ours.expectChange || theirs.expectChange,
    hidden: named("hidden", ours.hidden, theirs.hidden),
    databases: named("databases", ours.databases, theirs.databases),
    grants: grantedToBoth(ours.grants ?? {}, theirs.grants ?? {}),
    limits: ours.limits,
    role: ours.role,
    state: ours.state,
  };
}

export function union<Item>(ours: Item[] | undefined, theirs: Item[] | undefined): Item[] | undefined {
  const items = [...(ours ?? []), ...(theirs ?? [])];
  return (ours ?? theirs) && [...new Map(items.map((item) => [JSON.stringify(item), item])).values()];
}

function byName<Value>(field: string, ...sides: ((readonly [string, Value])[] | undefined)[]): Map<string, Value> {
  const values = new Map<string, Value>();
  for (const [name, value] of sides.flatMap((side) => side ?? [])) {
    if (JSON.stringify(values.get(name) ?? value) !== JSON.stringify(value)) throw differing(`${field}: ${name}`);
    values.set(name, value);
  }
  return values;
}

function differing(what: string): RefusedError {
  return new RefusedError(
    `The two tasks differ in \`${what}\`, and a merge cannot keep both. Fork one run with a --task that agrees with the other's.`,
  );
}

function toleratedByBoth(ours: Task["tolerate"], theirs: Task["tolerate"]): Task["tolerate"] {
  if (ours === "failing" && theirs === "failing") return ours;
  return Array.isArray(ours) && Array.isArray(theirs) ? inBoth(ours, theirs) : undefined;
}

function toolsOfBoth(ours: string[] | undefined, theirs: string[] | undefined): string[] | undefined {
  return ours && theirs ? inBoth(ours, theirs) : (ours ?? theirs);
}

function inBoth(ours: string[] | undefined, theirs: string[] = []): string[] | undefined {
  return ours?.filter((item) => theirs.includes(item));
}

function grantedToBoth(ours: Grants, theirs: Grants): Grants {
  const common = (field: keyof Grants) =>
    union(ours[field], theirs[field])?.filter((item) =>
      [ours, theirs].every((ceiling) => excessOver(ceiling, { write: [], [field]: [item] }).length === 0),
    );
  return Object.fromEntries(Grants.keyof().options.map((field) => [field, common(field)]));
}
