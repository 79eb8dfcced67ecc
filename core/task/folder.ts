import { type Check, hasFolder } from "../gate/check.ts";
import { namesOf } from "../paths.ts";
import { shellWord } from "../text.ts";
import type { Service, Task } from "./task.ts";

// A run's folder is where its commands start, relative to the workspace. The root is "." or undefined.

/** A path that starts at `folder`, from the workspace's root. */
export function fromRoot(folder: string | undefined, path: string): string {
  return [...namesOf(folder), ...namesOf(path)].join("/") || ".";
}

/** The same for a path that may hold `..`. The root is "", and it is undefined if it leads out of the workspace. */
export function pathFrom(folder: string | undefined, path: string): string | undefined {
  const names = namesOf(folder);
  for (const name of namesOf(path)) {
    if (name !== "..") names.push(name);
    else if (names.pop() === undefined) return undefined;
  }
  return names.join("/");
}

/** The folder and all above it, nearest first. */
export function foldersUpFrom(folder: string | undefined): string[] {
  const names = namesOf(folder);
  return [...names.map((_, index) => names.slice(0, names.length - index).join("/")), "."];
}

/** Where a check runs, in a run that was started in `folder`. */
export function folderOf(check: Check, folder: string | undefined): string {
  return fromRoot("folder" in check ? (check.folder ?? folder) : folder, ".");
}

/** A task's paths start at the folder where it is given. Those of a stored task start at the workspace's root. */
export function withRootPaths(task: Task, folder: string | undefined): Task {
  if (folder === undefined) return task;
  const { protect, unprotect, exclude, hidden, grants } = task;
  const literal = folder.replace(/[\\*?[\]{}()!+@|#]/g, "\\$&");
  const glob = (pattern: string) => fromRoot(literal, pattern);
  // As in .gitignore, a pattern with no slash but a final one matches at any depth.
  const ignored = (pattern: string) =>
    pattern.replace(/^(?!#)(!?)(?=.*\/.)\/?/, (_, not: string) => `${not}/${literal}/`);
  const places = Object.entries(hidden ?? {}).map(([place, source]) => [fromRoot(folder, place), source] as const);
  return {
    ...task,
    ...(protect && { protect: protect.map(glob) }),
    ...(unprotect && { unprotect: unprotect.map(glob) }),
    ...(exclude && { exclude: exclude.map(ignored) }),
    ...(hidden && { hidden: Object.fromEntries(places) }),
    ...(grants?.write && { grants: { ...grants, write: grants.write.map((path) => fromRoot(folder, path)) } }),
  };
}

/** Commands and checks that were written for `folder`, as a run that starts in `start` must have them. */
export function withCommandsIn<Fields extends Partial<Task>>(task: Fields, folder = ".", start = "."): Fields {
  if (folder === start) return task;
  const { setup, services, mcp, checks } = task;
  const path = [".", ...namesOf(start).map(() => ".."), ...namesOf(folder)].join("/");
  const moved = (command: string) => `cd ${shellWord(path)} || exit; ${command}`;
  const servers = Object.entries(mcp ?? {}).map(
    ([name, server]) => [name, server.command ? { ...server, command: moved(server.command) } : server] as const,
  );
  const service = (each: Service) => ({
    ...each,
    command: moved(each.command),
    ready: each.ready && moved(each.ready),
  });
  const check = (each: Check) => (hasFolder(each) ? { folder, ...each } : each);
  return {
    ...task,
    ...(setup && { setup: setup.map(moved) }),
    ...(services && { services: services.map(service) }),
    ...(mcp && { mcp: Object.fromEntries(servers) }),
    ...(checks && { checks: checks.map(check) }),
  };
}
