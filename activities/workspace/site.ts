import { homedir } from "node:os";
import type { RunSpec, Site } from "../../core/run/run.ts";
import { type Grants, readablePaths } from "../../core/sandbox/grants.ts";
import { resolveLinks } from "../sandbox/paths.ts";

/** For comparing two sets of grants: the sandbox follows a granted link, which may lead out of a granted folder. */
export function withRealPaths(grants: Grants, home: string): Grants {
  return { ...grants, read: readablePaths(grants, home).map((path) => resolveLinks(path).path) };
}

/** A run whose client is on another machine uses the programs of whichever worker it is on. */
export function siteOf({ site }: RunSpec): Site {
  return { ...site, host: site.host ?? { path: process.env.PATH ?? "", home: homedir() } };
}
