// Not execa: it cannot pass a socket to a child.
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import type { Socket } from "node:net";
import { join } from "node:path";
import { errorMessage } from "../../../core/errors.ts";
import {
  type InspectorAddress,
  inspectorAddressPath,
  readInspectorAddress,
} from "../../../store/settings/addresses.ts";
import type { Settings } from "../../../store/settings/settings.ts";
import { currentBuild, wantedBuild } from "../build.ts";
import { openSite } from "./front/origin.ts";
import { ownerOnly } from "./front/peer.ts";
import { directoryId, layout, prepareHome, replaceJson } from "../home.ts";
import { backgroundEnvironment } from "../settings.ts";
import type { StackState } from "../state.ts";
import { claimPort } from "./addresses.ts";
import { note } from "./watchdog.ts";

/**
 * Holds the inspector's port for as long as the stack is up. The inspector itself is a process that starts at the first
 * connection and ends when nobody has looked for a while, so a stack that nobody looks at pays for one socket.
 */
export class InspectorListener {
  #site: Disposable | undefined;
  #address: InspectorAddress | undefined;
  #running: { child: ChildProcess; buildId?: string } | undefined;

  constructor(
    private readonly settings: Settings,
    /** The supervisor's own, which changes as the worker restarts. */
    private readonly state: Pick<StackState, "workerBuildId">,
  ) {}

  async open(): Promise<void> {
    const homeId = directoryId(this.settings.home);
    const saved = readInspectorAddress(this.settings.home);
    const preferred = saved?.homeId === homeId ? saved.port : randomPort();
    // The token is not enough: another user can read a ticket from a browser's command line, and be first to use it.
    const accept = ownerOnly((socket) => (this.#site ? this.#forward(socket) : socket.destroy()));
    const listen = (port: number) => openSite(port, accept);
    const { port, origin } = (this.#site = await claimPort(preferred, listen, { another: randomPort }));
    // A browser may have sent the last token to whoever had the port while the stack was down.
    this.#address = { homeId, port, origin, token: randomBytes(24).toString("base64url") };
  }

  /** Call regularly. It records the address, and ends an inspector of another build. */
  refresh(): void {
    const { home } = this.settings;
    if (this.#running && this.#running.buildId !== this.#buildId()) this.#kill();
    if (readInspectorAddress(home)?.token !== this.#address?.token)
      replaceJson(inspectorAddressPath(home), this.#address);
  }

  close(): void {
    this.#site?.[Symbol.dispose]();
    this.#site = undefined;
    this.#kill();
  }

  #forward(socket: Socket): void {
    try {
      if (!this.#running?.child.connected) this.#running = { child: this.#spawn(), buildId: this.#buildId() };
      const { child } = this.#running;
      // Left to Node, a socket that waits to be sent to a child that dies stays open for ever.
      const release = () => {
        child.off("exit", release);
        socket.destroy();
      };
      child.once("exit", release).send("connection", socket, { keepOpen: true }, release);
    } catch (error) {
      note(`The inspector could not start: ${errorMessage(error)}`);
      socket.destroy();
    }
  }

  #spawn(): ChildProcess {
    const build = wantedBuild(this.settings.home);
    if (!build) throw new Error(`${layout(this.settings.home).wantedBuild} is missing.`);
    return spawn(build.node, [join(build.dist, "client/inspector/main.js")], {
      cwd: "/",
      env: backgroundEnvironment(this.settings),
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    })
      .setMaxListeners(0)
      .on("error", (error) => note(`The inspector could not start: ${error.message}`));
  }

  /** An action on a page may start the stack's first worker, which is no change of build. */
  #buildId(): string | undefined {
    return this.state.workerBuildId ?? wantedBuild(this.settings.home)?.id;
  }

  /** It holds nothing that must be saved. */
  #kill(): void {
    this.#running?.child.kill("SIGKILL");
    this.#running = undefined;
  }
}

/** With outside workers there is no supervisor, so the caller's process holds the port until it is ended. */
export async function hostInspector(settings: Settings): Promise<void> {
  prepareHome(settings.home);
  replaceJson(layout(settings.home).wantedBuild, currentBuild());
  const listener = new InspectorListener(settings, {});
  await listener.open();
  listener.refresh();
}

/** Apart from the ports of the stacks' Temporals, which are free while those are down. */
function randomPort(): number {
  return randomInt(15_000, 20_000);
}
