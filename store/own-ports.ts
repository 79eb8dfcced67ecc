import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { readInspectorAddress } from "./inspector-address.ts";

/** Where a local stack lists every port on which its Temporal listens. Some are new at each start. */
export function ownPortsPath(home: string): string {
  return join(home, "stack", "ports.json");
}

/** Those, and the inspector's. */
export function readOwnPorts(home: string): number[] {
  const path = ownPortsPath(home);
  const temporal = existsSync(path) ? z.array(z.int()).parse(JSON.parse(readFileSync(path, "utf8"))) : [];
  return temporal.concat(readInspectorAddress(home)?.port ?? []);
}
