import { RefusedError } from "../../core/errors.ts";
import { Launcher } from "../sandbox/index.ts";
import { chooseBackend } from "./choice.ts";
import { OverlayBackend } from "./overlay.ts";
import type { BackendParts, WorkspaceBackend } from "./types.ts";

/** The back end that the settings name, or else the best that works. Throws `RefusedError` if there is none. */
export async function openBackend(parts: Omit<BackendParts, "launcher">): Promise<Required<WorkspaceBackend>> {
  const places = { cacheDirectory: parts.settings.cacheDirectory, stateDirectory: parts.scratch.make() };
  const choice = await chooseBackend(parts.settings, places.stateDirectory);
  if (!choice.ok) throw new RefusedError(`This machine cannot confine the agent's commands. ${choice.problem}`);
  const { backend, mechanisms, landlockAbi } = choice;
  const overlay = new OverlayBackend({ ...parts, launcher: await Launcher.start(places) });
  return { confinement: { backend, mechanisms, landlockAbi }, mount: (request) => overlay.mount(request) };
}
