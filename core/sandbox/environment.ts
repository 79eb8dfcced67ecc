import { z } from "zod";

/** The user who started a run. `variables` are the few that the ecosystems declare, with no credential in them. */
export const Host = z.object({
  path: z.string(),
  home: z.string(),
  variables: z.record(z.string(), z.string()).optional(),
});
export type Host = z.infer<typeof Host>;

/** `online`: the run is granted a host. `relocated`: its commands do not see the workspace at the user's path. */
export const Condition = z.enum(["offline", "online", "relocated"]);
export type Condition = z.infer<typeof Condition>;

/** These stand in a variable's value for what only the sandbox knows. */
export const HOME = "{home}";
export const WORKSPACE = "{workspace}";
export const TMPDIR = "{tmp}";
export const PROXY_PORT = "{proxyPort}";

/** Where an overlay shows the private home. Stored files name it so on every back end. */
export const CANONICAL_HOME = "/drover/home";

/** The user that commands run as on an overlay. */
export const AGENT_ID = 1000;

/** What a project needs of the user's machine, besides the files that the run's private home starts with. */
export const ProjectEnvironment = z.object({
  /** Package caches and installations, to show read-only. */
  readable: z.array(z.string()),
  /** What stays hidden inside those. */
  hidden: z.array(z.string()),
  /** Folders of programs, to show with all that they need. */
  toolchains: z.array(z.string()),
  /** Goes ahead of the user's PATH. */
  path: z.array(z.string()),
  /** The values that one name has under the conditions that hold are joined with spaces. */
  variables: z.array(z.object({ name: z.string(), value: z.string(), when: Condition.optional() })),
  /** Names in TMPDIR, each with the folder of the private home that it leads to, so that it outlasts a sandbox. */
  tmpLinks: z.record(z.string(), z.string()),
  /** What the model must know, because a tool works differently than it does for the user. */
  notes: z.array(z.string()),
});
export type ProjectEnvironment = z.infer<typeof ProjectEnvironment>;

interface Sandboxed {
  conditions: Condition[];
  /** What each placeholder stands for. */
  places: Record<typeof HOME | typeof WORKSPACE | typeof TMPDIR | typeof PROXY_PORT, string>;
}

/** The variables, and the entries that go first on PATH, as one sandbox has them. */
export function resolveEnvironment(
  environment: ProjectEnvironment | undefined,
  { conditions, places }: Sandboxed,
): { variables: Record<string, string>; path: string[] } {
  const expand = (text: string) => Object.entries(places).reduce((all, [key, at]) => all.split(key).join(at), text);
  const values = new Map<string, string[]>();
  for (const { name, value, when } of environment?.variables ?? []) {
    if (when === undefined || conditions.includes(when)) values.set(name, [...(values.get(name) ?? []), expand(value)]);
  }
  return {
    variables: Object.fromEntries([...values].map(([name, parts]) => [name, parts.join(" ")])),
    path: environment?.path.map(expand) ?? [],
  };
}
