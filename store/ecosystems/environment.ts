import { homedir } from "node:os";
import type { Hash } from "../../core/json.ts";
import { isWithin, outermost } from "../../core/paths.ts";
import type { Host, ProjectEnvironment } from "../../core/sandbox/environment.ts";
import { toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { EMPTY_TREE, type Trees } from "../blobs/trees.ts";
import type { BaseView } from "../git/base-view.ts";
import { FIXED_TIME_MICROS } from "../git/home.ts";
import { isPrivatePath } from "../import/secrets.ts";
import type { Environment } from "../settings/settings.ts";
import { realPathOf } from "./disk.ts";
import { type Ecosystem, type HomeEntry, Provision } from "./ecosystem.ts";
import { Project } from "./project.ts";
import { mayHoldCredential, withCleanUrls } from "./settings.ts";
import { ECOSYSTEMS } from "./table.ts";
import { PackageClients, User } from "./user.ts";

/** The user whose variables these are. It is stored, so it keeps only what an ecosystem declares, and no credential. */
export function hostOf(env: Environment): Host {
  const isDeclared = (name: string) => ECOSYSTEMS.some(({ passes, reads }) => passes?.test(name) || reads?.test(name));
  const variables = Object.entries(env)
    .flatMap(([name, value]) => (value && isDeclared(name) ? [[name, withCleanUrls(value)] as const] : []))
    .filter(([, value]) => !mayHoldCredential(value));
  return { path: env.PATH ?? "", home: env.HOME ?? homedir(), variables: Object.fromEntries(variables) };
}

interface Imported {
  tree: Hash;
  workspacePath: string;
  /** Where commands start, relative to the workspace. */
  folder?: string;
  /** Where the project's settings are read, if not in the workspace. */
  view?: BaseView;
}

/** Adds to a project's first snapshot what it needs of the user's machine. It runs none of its code, and only reads. */
export async function provideEnvironment(
  { trees, batch }: { trees: Trees; batch: BlobBatch },
  { tree, workspacePath, folder, view }: Imported,
  host: Host,
): Promise<{ tree: Hash; environment: ProjectEnvironment; linked: string[] }> {
  const [project, user] = [new Project(workspacePath, folder, view), new User(host)];
  const run = new Provision(workspacePath);
  const used = ecosystemsOf(project);
  for (const { passes, provide } of used) {
    for (const [name, value] of Object.entries(host.variables ?? {})) if (passes?.test(name)) run.set(name, value);
    await provide?.(run, project, user);
  }

  const edits: [string, TreeEntry][] = [];
  for (const [place, entry] of run.home) edits.push([toBytePath(`home/${place}`), await stored(batch, entry)]);
  for (const [file, text] of run.rewritten) {
    const path = toBytePath(`workspace/${file}`);
    const entry = await trees.lookup(tree, path);
    if (entry?.type === "file") edits.push([path, { ...entry, ...(await batch.putFile(Buffer.from(text))) }]);
  }
  const { environment } = run;
  const linked = linkedFolders(project, used, user).filter(
    (path) => !environment.readable.some((shown) => isWithin(path, shown)),
  );
  return { tree: await trees.edit(batch, tree, edits), environment, linked };
}

/** The URLs that the user's clients fetch packages from, for the ecosystems that the project in this folder uses. */
export async function userRegistries(folder: string, env: Environment, view?: BaseView): Promise<string[]> {
  const project = new Project(realPathOf(folder) ?? folder, "", view);
  const [user, clients] = [new User(hostOf(env)), new PackageClients(env)];
  const lists = await Promise.all(
    ecosystemsOf(project).map(async ({ registries }) => (await registries?.(clients, project, user)) ?? []),
  );
  return [...new Set(lists.flat())].filter((url) => /^https?:/.test(url));
}

/** The line in which a client says that it lacks a package. With no host granted, most do not try to fetch it. */
export function missingPackageIn(output: string): string | undefined {
  return output
    .split("\n")
    .find((line) => ECOSYSTEMS.some(({ missing }) => missing?.test(line)))
    ?.trim();
}

function ecosystemsOf(project: Project): Ecosystem[] {
  return ECOSYSTEMS.filter(({ markers }) => markers === undefined || project.find(markers).length > 0);
}

/** The user is told to grant these, so a repository must not get their home or their dotfiles on the list. */
function linkedFolders(project: Project, used: Ecosystem[], user: User): string[] {
  const home = realPathOf(user.home()) ?? user.home();
  const named = [...project.links, ...used.flatMap(({ linked }) => linked?.(project) ?? [])];
  const external = named
    .flatMap((path) => realPathOf(path) ?? [])
    .filter((path) => !isWithin(path, project.root) && !isWithin(project.root, path) && !isPrivatePath(path, home));
  return outermost(external);
}

async function stored(batch: BlobBatch, entry: HomeEntry): Promise<TreeEntry> {
  const common = { name: "", mtimeMicros: FIXED_TIME_MICROS };
  if ("target" in entry) return { type: "link", ...common, mode: 0o777, target: toBytePath(entry.target) };
  if ("text" in entry)
    return { type: "file", ...common, mode: entry.mode, ...(await batch.putFile(Buffer.from(entry.text))) };
  return { type: "directory", ...common, mode: 0o755, hash: EMPTY_TREE };
}
