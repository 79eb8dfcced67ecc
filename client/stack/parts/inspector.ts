// Not execa: it cannot pass a socket to a child.
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { errorCode, errorMessage } from "../../../core/errors.ts";
import {
  type InspectorAddress,
  inspectorAddressPath,
  readInspectorAddress,
} from "../../../store/settings/addresses.ts";
import type { Settings } from "../../../store/settings/settings.ts";
import { currentBuild, wantedBuild } from "../build.ts";
import { directoryId, layout, prepareHome, replaceJson } from "../home.ts";
import { backgroundEnvironment } from "../settings.ts";
import type { StackState } from "../state.ts";
import { note } from "./watchdog.ts";

const MAX_PORT_TRIES = 100;

/**
 * Holds the inspector's port for as long as the stack is up. The inspector itself is a process that starts at the first
 * connection and ends when nobody has looked for a while, so a stack that nobody looks at pays for one socket.
 */
export class InspectorListener {
  readonly #server: Server = createServer({ pauseOnConnect: true }, (socket) => this.#forward(socket));
  #address: InspectorAddress | undefined;
  #running: { child: ChildProcess; identity: string } | undefined;

  constructor(
    private readonly settings: Settings,
    /** The supervisor's own, which changes as servers restart. */
    private readonly state: Pick<StackState, "workerBuildId" | "temporal">,
  ) {}

  async open(): Promise<void> {
    const homeId = directoryId(this.settings.home);
    const saved = readInspectorAddress(this.settings.home);
    for (let tries = 0; !this.#server.listening; tries++) {
      // Whoever has taken the port may have been sent the token, so a new port gets a new one.
      const address = tries === 0 && saved?.homeId === homeId ? saved : newAddress(homeId);
      try {
        await once(this.#server.listen(address.port, "127.0.0.1"), "listening");
        this.#address = address;
      } catch (error) {
        if (errorCode(error) !== "EADDRINUSE" || tries === MAX_PORT_TRIES) throw error;
      }
    }
    this.#server.on("error", (error) => note(`The inspector could not take a connection: ${error.message}`));
  }

  /** Call regularly. It records the address, and ends an inspector of another build or for another Temporal. */
  refresh(): void {
    const { home } = this.settings;
    if (this.#running && this.#running.identity !== this.#identity()) this.#kill();
    if (readInspectorAddress(home)?.token !== this.#address?.token)
      replaceJson(inspectorAddressPath(home), this.#address);
  }

  close(): void {
    this.#server.close();
    this.#kill();
  }

  #forward(socket: Socket): void {
    socket.on("error", () => {});
    try {
      if (!this.#running?.child.connected) this.#running = { child: this.#spawn(), identity: this.#identity() };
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

  #identity(): string {
    return `${this.state.workerBuildId} ${this.state.temporal?.address}`;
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

function newAddress(homeId: string): InspectorAddress {
  // Apart from the ports of the stacks' Temporals, which are free while those restart.
  return { homeId, port: randomInt(15_000, 20_000), token: randomBytes(24).toString("base64url") };
}
