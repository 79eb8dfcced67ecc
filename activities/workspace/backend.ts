import { RefusedError } from "../../core/errors.ts";
import { DAY_MS, findLeftovers, removeLeftovers } from "../../store/gc/local.ts";
import { Launcher } from "../sandbox/launcher.ts";
import { tryBackends } from "../sandbox/probe.ts";
import { openSeatbelt } from "../sandbox/seatbelt/seatbelt.ts";
import { DirectoryBackend } from "./directory/backend.ts";
import type { BackendParts, WorkspaceBackend } from "./mount.ts";
import { OverlayBackend } from "./overlay.ts";

const TRIM_INTERVAL_MS = 60_000;
const LEFTOVERS_INTERVAL_MS = 3_600_000;

/** The back end that the settings name, or else the best that works. Throws `RefusedError` if there is none. */
export async function openBackend(parts: Omit<BackendParts, "launcher">): Promise<WorkspaceBackend> {
  const { store, settings, temp } = parts;
  const stateDirectory = temp.make();
  const choice = await tryBackends(settings, { stateDirectory, quick: true });
  if (!choice.ok) throw new RefusedError(`This machine cannot confine the agent's commands. ${choice.problem}`);
  const { backend, mechanisms, landlockAbi } = choice;
  const confinement = { backend, mechanisms, landlockAbi };
  const launcher =
    process.platform === "darwin"
      ? { open: openSeatbelt }
      : await Launcher.start({ cacheDirectory: settings.cacheDirectory, stateDirectory, landlockAbi });
  const Backend = backend === "overlay" ? OverlayBackend : DirectoryBackend;
  const opened = new Backend({ ...parts, launcher }, confinement);

  // Keeps this machine's caches bounded for as long as the worker lives. `gc` may run on another, or never.
  const sweep = async () => removeLeftovers(await findLeftovers(store, { home: settings.home, graceMs: DAY_MS }));
  setInterval(() => temp.inBackground(opened.trim()), TRIM_INTERVAL_MS).unref();
  setInterval(() => temp.inBackground(sweep()), LEFTOVERS_INTERVAL_MS).unref();
  return opened;
}
