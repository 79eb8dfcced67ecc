import { RefusedError } from "../../core/errors.ts";
import { Launcher } from "../sandbox/index.ts";
import { openSeatbelt } from "../sandbox/seatbelt/index.ts";
import { chooseBackend } from "./choice.ts";
import { DirectoryBackend } from "./directory/index.ts";
import { OverlayBackend } from "./overlay.ts";
import type { BackendParts, WorkspaceBackend } from "./types.ts";
import { keepTidy } from "./upkeep.ts";

/** The back end that the settings name, or else the best that works. Throws `RefusedError` if there is none. */
export async function openBackend(parts: Omit<BackendParts, "launcher">): Promise<WorkspaceBackend> {
  const stateDirectory = parts.temp.make();
  const choice = await chooseBackend(parts.settings, { stateDirectory, quick: true });
  if (!choice.ok) throw new RefusedError(`This machine cannot confine the agent's commands. ${choice.problem}`);
  const { backend, mechanisms, landlockAbi } = choice;
  const confinement = { backend, mechanisms, landlockAbi };
  const launcher =
    process.platform === "darwin"
      ? { open: openSeatbelt }
      : await Launcher.start({ cacheDirectory: parts.settings.cacheDirectory, stateDirectory, landlockAbi });
  const Backend = backend === "overlay" ? OverlayBackend : DirectoryBackend;
  const opened = new Backend({ ...parts, launcher }, confinement);
  keepTidy(opened, parts);
  return opened;
}
