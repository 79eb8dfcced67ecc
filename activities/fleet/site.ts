import { homedir } from "node:os";
import type { RunSpec, Site } from "../../core/run/run.ts";

/** A run whose client is on another machine uses the programs of whichever worker it is on. */
export function siteOf({ site }: RunSpec): Site {
  return { ...site, host: site.host ?? { path: process.env.PATH ?? "", home: homedir() } };
}
