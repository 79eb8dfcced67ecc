import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { orUndefined } from "../../core/errors.ts";

const InspectorAddress = z.object({
  homeId: z.string(),
  port: z.int(),
  origin: z.string().optional(),
  token: z.string().regex(/^[\w-]{32,}$/),
});
/** The port is kept across restarts, so that links go on working. The token and the pages' origin are new each time. */
export type InspectorAddress = z.infer<typeof InspectorAddress>;

export function inspectorAddressPath(home: string): string {
  return join(home, "stack", "inspector.json");
}

/** Undefined for a home that has had no stack, or whose record a power cut has damaged. */
export function readInspectorAddress(home: string): InspectorAddress | undefined {
  return orUndefined(() => InspectorAddress.parse(JSON.parse(readFileSync(inspectorAddressPath(home), "utf8"))));
}

/** Such as `http://127.0.0.1:20000`. It lasts, carries no token, and leads a browser on. A run's page is `/runs/ID`. */
export function inspectorOrigin(home: string): string | undefined {
  const address = readInspectorAddress(home);
  return address && `http://127.0.0.1:${address.port}`;
}

/** The link that lets a browser in. Only for the owner's eyes. */
export function inspectorLink(home: string): string | undefined {
  const address = readInspectorAddress(home);
  return address && `${address.origin ?? inspectorOrigin(home)}/?token=${address.token}`;
}

/** Where a local stack lists every port on which its Temporal listens. Some are new at each start. */
export function ownPortsPath(home: string): string {
  return join(home, "stack", "ports.json");
}

/** Those, and the inspector's. */
export function readOwnPorts(home: string): number[] {
  const path = ownPortsPath(home);
  const temporal = existsSync(path) ? z.array(z.int()).parse(JSON.parse(readFileSync(path, "utf8"))) : [];
  const inspector = [inspectorOrigin(home), inspectorLink(home)].flatMap((url) =>
    url ? Number(new URL(url).port) : [],
  );
  return [...new Set([...temporal, ...inspector])];
}
