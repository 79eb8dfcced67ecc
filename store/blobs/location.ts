import { randomUUID } from "node:crypto";
import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import type { Database } from "../database.ts";
import { BlobStoreError, type Objects } from "../objects/objects.ts";
import { PRESENT } from "../presence.ts";
import { namesIn, neededObjects } from "./inventory.ts";

// One location can have many names: a folder is moved or mounted elsewhere, and a bucket has several endpoints. So the
// store knows its location by a marker that lies there. A copy has the marker too, and must also have every file.

/** The owner makes this object to go on in a location that lacks files. */
const ACCEPT = "marker/accept";

export const LOCATION_COLUMNS = "blob_marker, blob_location, blob_routes";
export const LocationRow = z.object({
  blob_marker: z.string().nullable(),
  blob_location: z.string().nullable(),
  blob_routes: z.array(z.string()),
});
type LocationRow = z.infer<typeof LocationRow>;

export interface Candidate {
  objects: Objects;
  /** `DROVER_BLOBS`, and the machine or server, for messages. */
  title: string;
  /** Tells a location from its copy, as far as can be told from here. What follows a line break is only a way there. */
  route: () => string;
  /** A look costs a request and the loading of an SDK, so a route that has been checked is trusted until a write. */
  isRemote: boolean;
}

/** Throws `UsageError` unless this is where the store's objects are, or may be from now on. Returns the way to them. */
export async function bindLocation(database: Database, candidate: Candidate, row: LocationRow): Promise<Objects> {
  const { objects, route, isRemote } = candidate;
  const known = row.blob_marker;
  const isChecked = row.blob_routes.includes(route());
  const isMarked = known !== null && ((isChecked && isRemote) || (await objects.has(markerName(known))));
  const marker = isMarked && isChecked ? known : await claim(database, candidate, { ...row, isMarked });
  if (marker !== undefined) return checkingFirstWrite(database, candidate, marker);
  const [now] = await database.rows(LocationRow, `select ${LOCATION_COLUMNS} from drover.store`);
  return bindLocation(database, candidate, LocationRow.parse(now));
}

/** Returns the marker, or undefined if another process has changed it meanwhile. */
async function claim(
  database: Database,
  { objects, title, route }: Candidate,
  { isMarked, blob_marker: known, blob_location: recorded, blob_routes: routes }: LocationRow & { isMarked: boolean },
): Promise<string | undefined> {
  const isAccepted = await objects.has(ACCEPT);
  const isOther = known !== null && !isMarked && !isAccepted;
  const isTaken = `has_objects or exists (select from drover.workers where ${PRESENT})`;
  if (isOther && (await database.run(`select from drover.store where ${isTaken}`)) > 0)
    throw new UsageError(elsewhere(recorded, title));
  const { needed, missing } = await compare(database, objects);
  // An earlier release may have split the store. Then its location is the one with most of the files.
  if (!isAccepted && missing.length > (isMarked ? 0 : Math.max(needed - 1, 0) / 2)) {
    throw new UsageError(
      `${title} lacks ${missing.length} of this store's ${needed} large files, such as ${objects.location}/${missing[0]}. ` +
        `Set DROVER_BLOBS to where they are${recorded === null ? "" : ` (last seen in ${recorded})`}, or copy them all here.`,
    );
  }
  const marker = (isMarked && known) || randomUUID();
  if (!isMarked) await objects.overwrite(markerName(marker), Buffer.from("A Drover store keeps its files here.\n"));
  const place = (each: string) => each.split("\n")[0];
  const kept = isMarked ? routes.filter((each) => each !== route() && place(each) === place(route())) : [];
  const changed = await database.run(
    `update drover.store set blob_marker = $2, blob_location = $3, blob_routes = $4, has_objects = has_objects or $5
     where blob_marker is not distinct from $1 and not ($6 and (${isTaken}))`,
    [known, marker, title, [...kept, route()], needed > 0, isOther],
  );
  if (changed === 0 && !isMarked) await objects.remove(markerName(marker));
  if (changed > 0 && isAccepted) await objects.remove(ACCEPT);
  return changed > 0 ? marker : undefined;
}

/** An object is written before its row and deleted after it, so only one that is needed throughout can be missing. */
async function compare(database: Database, objects: Objects): Promise<{ needed: number; missing: string[] }> {
  const before = await database.transaction(neededObjects);
  const present = await namesIn(objects);
  const missing = before.filter((name) => !present.has(name));
  const after = new Set(missing.length > 0 ? await database.transaction(neededObjects) : []);
  return { needed: before.length, missing: missing.filter((name) => after.has(name)) };
}

/** The first object settles the location. Until then, another may have taken its place since this process opened it. */
function checkingFirstWrite(database: Database, { objects, title }: Candidate, marker: string): Objects {
  let isSettled = false;
  const settle = async () => {
    isSettled ||=
      (await objects.has(markerName(marker))) &&
      (await database.run("update drover.store set has_objects = true where blob_marker = $1", [marker])) > 0;
    if (isSettled) return;
    const [recorded = null] = await database.column(z.string().nullable(), "select blob_location from drover.store");
    throw new BlobStoreError(elsewhere(recorded, title));
  };
  return {
    location: objects.location,
    adopt: (name, path) => settle().then(() => objects.adopt(name, path)),
    overwrite: (name, content) => settle().then(() => objects.overwrite(name, content)),
    read: (name) => objects.read(name),
    has: (name) => objects.has(name),
    list: () => objects.list(),
    remove: (name) => objects.remove(name),
    cloneTo: objects.cloneTo?.bind(objects),
    abortUploads: objects.abortUploads?.bind(objects),
  };
}

function markerName(marker: string): string {
  return `marker/${marker}`;
}

function elsewhere(recorded: string | null, given: string): string {
  return recorded === given
    ? `This store's large files are no longer in ${given}. Put them back, or set DROVER_BLOBS to where they are now.`
    : `This store keeps its large files in ${recorded}, and not in ${given}. All who share its database need that DROVER_BLOBS.`;
}
