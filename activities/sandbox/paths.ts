import { lstatSync, readlinkSync, type Stats } from "node:fs";
import { isAbsolute, join } from "node:path";
import { orUndefined } from "../../core/errors.ts";

/** As many as the kernel follows. */
const MAX_LINKS = 40;

export interface Link {
  path: string;
  destination: string;
}

export interface Resolved {
  /** Free of links. */
  path: string;
  /** The links that led there. */
  links: Link[];
  /** Undefined if nothing can be reached there. */
  stats: Stats | undefined;
}

/** Undefined for any path that cannot be reached, whatever the reason: a PATH may hold anything. */
export function statsOf(path: string): Stats | undefined {
  return orUndefined(() => lstatSync(path, { throwIfNoEntry: false }));
}

/** Like realpath, but tells which links it followed, so that a sandbox can have them too. */
export function resolveLinks(start: string): Resolved {
  const links: Link[] = [];
  const rest = start.split("/");
  let path = "/";
  for (let name = rest.shift(); name !== undefined; name = rest.shift()) {
    const next = join(path, name);
    if (statsOf(next)?.isSymbolicLink() !== true) {
      path = next;
      continue;
    }
    if (links.length === MAX_LINKS) return { path: next, links, stats: undefined };
    const destination = readlinkSync(next);
    links.push({ path: next, destination });
    rest.unshift(...destination.split("/"));
    if (isAbsolute(destination)) path = "/";
  }
  return { path, links, stats: statsOf(path) };
}
