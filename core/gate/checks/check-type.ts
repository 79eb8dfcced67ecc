import { z } from "zod";
import { fields, ProgramText, WorkspacePath } from "../../parse.ts";
import { grantedHosts, type Grants } from "../../sandbox/grants.ts";
import { relayedPorts } from "../../sandbox/hosts.ts";
import { LOOPBACK_URL } from "../../sandbox/http.ts";
import type { ToolSetting } from "../../offered-tools.ts";
import { oneLine } from "../../text.ts";
import type { CheckObservation, SandboxInstruments, StoreInstruments } from "../observation.ts";

/** All that there is to say of a type of check. CONTRIBUTING.md shows how to add one. */
export type CheckType<Check> = {
  /** The fields that a project's drover.yaml may set without the user's approval, with spaces between. */
  harmlessFields?: string;
  /** One line that names the check. */
  describe(check: Check): string;
  /** What it demands, in phrases. Those that are false are left out. */
  expects(check: Check): (string | false | undefined)[];
  /** Why it could never pass in this task, if that is plain before it runs. */
  problem?(check: Check, task: CheckSetting): string | undefined;
  /** Whether the agent of this task can put one in its plan. If not, the model is not shown the type. Default: yes. */
  isOffered?(task: CheckSetting): boolean;
  /** A JSON Schema that it holds, which must be valid too. */
  jsonSchema?(check: Check): Record<string, unknown> | undefined;
  /** Its result can change while the files do not, so an earlier one is not reused. */
  readsOutside?(check: Check, task: CheckSetting): boolean;
  /** It may change the outside world, so it has no network on the starting files. */
  acts?(check: Check): boolean;
  /** It needs the starting files, so a receipt cannot repeat it. */
  comparesWithStart?(check: Check): boolean;
  /** The command that it runs. It then gets the hidden tests, the warm caches and a negative control. */
  command?(check: Check): CheckCommand;
  /** The URL that it requests. If the sandbox refuses that host, the run pauses for a grant. */
  url?(check: Check): string;
  /** The field of the shared state that it reads. The run's role must be allowed to read it. */
  sharedField?(check: Check): { key: string; equals?: unknown };
} & (
  | { runsIn: "store"; observe(check: Check, instruments: StoreInstruments): Promise<CheckObservation> }
  | { runsIn: "sandbox"; observe(check: Check, instruments: SandboxInstruments): Promise<CheckObservation> }
);

export interface CheckCommand {
  run: string;
  folder?: string;
  exitCode?: number;
  stdout?: string;
  stderr?: string;
  retries?: number;
}

/** As much of a task as a check refers to. */
export interface CheckSetting extends ToolSetting {
  checks?: { type: string }[];
  databases?: Record<string, DatabaseSource>;
  services?: { name: string; port?: number }[];
  grants?: Grants;
}

/** Infers the type of each method's check from `schema`, whose `type` is the name. */
export function checkType<Schema extends z.ZodType>(schema: Schema, type: CheckType<z.infer<Schema>>) {
  return { schema, type };
}

/** A field for a check that has a folder. */
export const folder = WorkspacePath.optional();

export function describeFolder({ folder }: { folder?: string }): string {
  return folder === undefined ? "" : folder === "." ? " (at the root)" : ` (in ${oneLine(folder)})`;
}

export function quoted(text: string): string {
  return JSON.stringify(oneLine(text));
}

/** Whether a URL leads to anything but the run's own services. */
export function leavesSandbox({ url }: { url: string }, { grants = {} }: CheckSetting): boolean {
  const { origin, port, protocol } = new URL(url);
  const relayed = relayedPorts(grantedHosts(grants));
  return relayed.includes(Number(port || (protocol === "http:" ? 80 : 443))) || !LOOPBACK_URL.test(origin);
}

export const DatabaseSource = z.union(
  [
    /** A Postgres outside the sandbox. The variable holds its URL, in the environment of whoever starts the run. */
    fields({ env: z.string().regex(/^[A-Za-z_]\w*$/, "expected the name of a variable, not its value") }),
    /** A Postgres that is one of the task's services. */
    fields({
      service: z.string(),
      user: ProgramText.optional(),
      password: ProgramText.optional(),
      database: ProgramText.optional(),
    }),
  ],
  { error: "expected { env: VARIABLE } or { service: NAME }, the latter with any of user, password and database" },
);
export type DatabaseSource = z.infer<typeof DatabaseSource>;

export function databaseOf({ databases = {} }: CheckSetting, name: string): DatabaseSource | undefined {
  return Object.hasOwn(databases, name) ? databases[name] : undefined;
}
