import { mkdirSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { errorCode, errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { toBytePath } from "../../core/tree.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { isDiskFull } from "../../store/database.ts";
import { removeTree, restoreTree } from "../../store/files/restore.ts";
import type { Store } from "../../store/store.ts";
import { disarmed } from "./disarm.ts";

interface CheckoutRequest {
  tree: Hash;
  /** The workspace as it was imported. */
  original: Hash;
  directory: string;
  signal?: AbortSignal;
}

/** Writes all of a tree into a new or empty folder. If that fails or is interrupted, nothing of it is left. */
export async function checkoutTree(store: Store, request: CheckoutRequest): Promise<void> {
  const { signal } = request;
  const directory = resolve(request.directory);
  const to = await disarmed(store, request);
  signal?.throwIfAborted();
  const created = requireEmptyFolder(directory);
  try {
    await restoreTree(store, { directory, from: EMPTY_TREE, to, signal });
  } catch (error) {
    const written = (await store.trees.list(to)).map(({ name }) => `${toBytePath(directory)}/${name}`);
    for (const path of created === undefined ? written : [toBytePath(created)]) await removeTree(path);
    if (!isDiskFull(error)) throw error;
    const message = `The disk filled up while writing ${directory}. Free some space and try again.`;
    throw new RefusedError(message, { cause: error });
  }
}

/** Returns the outermost folder that it had to make. */
function requireEmptyFolder(directory: string): string | undefined {
  const cure = "Name a new or empty folder.";
  try {
    const created = mkdirSync(directory, { recursive: true });
    if (readdirSync(directory).length === 0) return created;
  } catch (error) {
    const problem = errorCode(error) === "EEXIST" ? "it is not a folder" : errorMessage(error);
    throw new UsageError(`Cannot check out into ${directory}: ${problem}. ${cure}`, { cause: error });
  }
  throw new UsageError(`${directory} is not empty. ${cure}`);
}
