import { DAY_MS, findLeftovers, removeLeftovers } from "../../store/gc/local.ts";
import type { BackendParts, WorkspaceBackend } from "./types.ts";

const TRIM_INTERVAL_MS = 60_000;
const LEFTOVERS_INTERVAL_MS = 3_600_000;

/** Keeps this machine's caches bounded for as long as the worker lives. `gc` may run on another, or never. */
export function keepTidy(backend: WorkspaceBackend, { store, settings, temp }: Omit<BackendParts, "launcher">): void {
  const sweep = async () => removeLeftovers(await findLeftovers(store, { home: settings.home, graceMs: DAY_MS }));
  setInterval(() => temp.inBackground(backend.trim()), TRIM_INTERVAL_MS).unref();
  setInterval(() => temp.inBackground(sweep()), LEFTOVERS_INTERVAL_MS).unref();
}
