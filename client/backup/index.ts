import type { ConnectOptions } from "../context.ts";
import type { Restored } from "./restore.ts";

export type { BackupInfo } from "./backup.ts";
export type { Restored };

/** Fills an empty store from a backup. No worker can open it until that is done. If it is cut short, do it again. */
export async function restore(directory: string, options: ConnectOptions = {}): Promise<Restored> {
  return (await import("./restore.ts")).restoreFrom(directory, options);
}
