import { z } from "zod";
import { fields, ProgramText, WorkspacePath } from "../parse.ts";
import { isWithin, namesOf } from "../paths.ts";
import { covers, HostRule } from "./hosts.ts";

export const OWN_VARIABLES = /^(DROVER_|TEMPORAL_|(ANTHROPIC|OPENAI)_API_KEY$)/;
/** These are Drover's own too, where its blobs are in a bucket. */
export const BUCKET_SECRETS = /^AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_AUTHORIZATION_TOKEN)$/;

function withoutDots(path: string): string {
  return namesOf(path).join("/");
}

const WritablePath = WorkspacePath.refine(
  (path) => !/[*?]/.test(path),
  "must name a folder or a file, not a pattern",
).overwrite((path) => withoutDots(path) || ".");

const HostPath = ProgramText.regex(/^(~$|~?\/)/, "must be an absolute path, or start with ~/").refine(
  (path) => !path.split("/").includes(".."),
  "must not hold ..",
);

export const Variable = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, "expected a variable's name only: its value comes from your environment")
  .refine(
    (name) => !OWN_VARIABLES.test(name),
    "is one of Drover's own credentials, which no task gets. Use a key of the task's own, under another name",
  )
  .refine((name) => !["PATH", "HOME", "TMPDIR"].includes(name), "is set by the sandbox");

/** A task's whole permission surface. A worker's ceiling has the same form. */
export const Grants = fields({
  /** Default: the whole workspace. */
  write: z.array(WritablePath).max(200).optional(),
  read: z.array(HostPath).max(200).optional(),
  network: z.array(HostRule).max(1000).optional(),
  /** Hosts that may be reached too, and where the owner vouches that a request changes nothing. */
  fetchOnly: z.array(HostRule).max(1000).optional(),
  env: z.array(Variable).max(200).optional(),
});
export type Grants = z.infer<typeof Grants>;

/** What can be added to a run that exists. */
export const MoreGrants = fields(Grants.omit({ write: true }).shape);
export type MoreGrants = z.infer<typeof MoreGrants>;

export function widened(grants: Grants = {}, more: MoreGrants): Grants {
  const added = MoreGrants.keyof().options.flatMap((field) =>
    more[field]?.length ? [[field, [...new Set([...(grants[field] ?? []), ...more[field]])]] as const] : [],
  );
  return { ...grants, ...Object.fromEntries(added) };
}

export function addsNothing(more: MoreGrants): boolean {
  return describeGrants(more).length === 0;
}

/** Each as it would be written in a task. `write` is left out. */
export function describeGrants(grants: MoreGrants): string[] {
  return MoreGrants.keyof().options.flatMap((field) => (grants[field] ?? []).map((item) => `${field}: ${item}`));
}

export function grantedHosts({ network = [], fetchOnly = [] }: Grants = {}): string[] {
  return [...network, ...fetchOnly];
}

export function readablePaths({ read = [] }: Grants, home: string): string[] {
  return read.map((path) => `/${withoutDots(path.startsWith("~") ? home + path.slice(1) : path)}`);
}

/** Why no sandbox can show this path, which is free of links. */
export function readProblem(path: string): string | undefined {
  const isOwn =
    ["/", "/tmp", "/var", "/var/tmp"].includes(path) || ["/proc", "/dev", "/drover"].some((own) => isWithin(path, own));
  return isOwn
    ? `${path} cannot be granted for reading: the sandbox needs that place. Name a narrower path.`
    : undefined;
}

function isGranted(path: string, folders: string[]): boolean {
  return folders.some((folder) => isWithin(`/${withoutDots(path)}`, `/${withoutDots(folder)}`));
}

/** Undefined if all of the workspace is writable. */
export function writablePaths({ write }: Grants): string[] | undefined {
  return write?.includes(".") ? undefined : write;
}

/** What `grants` asks for that `ceiling` does not give, each as it would be written in a task. */
export function excessOver(ceiling: Grants, grants: Grants): string[] {
  const { write = ["."], read = [], network = [], fetchOnly = [], env = [] } = ceiling;
  // A host under `network` can be an exception to a fetch-only wildcard.
  const dropsException = (rule: string) =>
    network.some((host) => covers([rule], host) && !fetchOnly.includes(host) && !grants.network?.includes(host));
  const beyond = (field: keyof Grants, isAllowed: (item: string) => boolean) =>
    (grants[field] ?? (field === "write" ? ["."] : []))
      .filter((item) => !isAllowed(item))
      .map((item) => `${field}: ${item}`);
  return [
    ...beyond("write", (path) => isGranted(path, write)),
    ...beyond("read", (path) => isGranted(path, read)),
    ...beyond("network", (rule) => covers(network, rule) || covers(fetchOnly, rule)),
    // Calling a host fetch-only takes away its holds and its "unknown" outcomes, so that is a permission too.
    ...beyond("fetchOnly", (rule) => covers(fetchOnly, rule) && !dropsException(rule)),
    ...beyond("env", (name) => env.includes(name)),
  ];
}

export function ceilingProblem(ceiling: Grants | undefined, grants: Grants): string | undefined {
  const excess = ceiling ? excessOver(ceiling, grants) : [];
  if (excess.length === 0) return undefined;
  return `The task asks for more than this worker's ceiling allows (${excess.join("; ")}). Grant less, or raise DROVER_GRANT_CEILING.`;
}

/** What the model is told of its grants, where they differ from the defaults that the system prompt describes. */
export function grantsPrompt({ grants = {}, databases = {} }: { grants?: Grants; databases?: object }): string[] {
  const { read = [], network = [], fetchOnly = [], env = [] } = grants;
  const writable = writablePaths(grants);
  const told = (label: string, items: string[]) => (items.length > 0 ? [`${label}: ${items.join(", ")}.`] : []);
  return [
    ...(writable?.length === 0
      ? ["The project is read-only for you."]
      : told("In the project you can write only", writable ?? [])),
    ...told("You can also read", read),
    ...told("You can fetch from these hosts (proxy variables are set)", fetchOnly),
    ...told("Once your plan is committed, you can reach these hosts (proxy variables are set)", network),
    ...told("These variables are set for your commands, and secret values are hidden in the output", env),
    ...told("Your plan's sql checks can query these databases", Object.keys(databases)),
  ];
}

export function moreGrantsPrompt(grants: MoreGrants): string {
  const intro = "The owner has granted you more. What failed for lack of it is worth another try.";
  return [intro, ...grantsPrompt({ grants })].join("\n");
}
