import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { unlessCode } from "../../../../core/errors.ts";
import { layout } from "../../home.ts";
import { type Addresses, claimPort, randomPort } from "../addresses.ts";
import { POLL_MS } from "../../processes.ts";
import { note } from "../watchdog.ts";
import { type HeldPort, holdPort } from "./held-port.ts";
import { openUi, passOn } from "./ui.ts";

/** The guard of a Temporal that has just ended takes a moment to follow it. */
const RELEASE_POLLS = 50;

/** The ports on which the dev server itself listens. */
export interface ServerPorts {
  grpc: number;
  ui: number;
}

/** The addresses of the local Temporal that `status` prints. They are the supervisor's for as long as it runs. */
export interface Front {
  /** The gRPC port. The worker inherits it too, so that nobody else can listen where it asks for work. */
  socket: HeldPort;
  ports: number[];
  /** The gRPC port that the guard gives the dev server. Unless the front seals, it is that same one. */
  guarded?: HeldPort;
  /** Call it once the dev server answers. Workers may start when it is done. */
  leadTo(server: ServerPorts): Promise<void>;
  /** Call it when the dev server has ended. Anyone may now take its ports. */
  cut(): void;
}

/** Replaces those of `addresses` that something else has taken. */
export async function openFront(home: string, addresses: Addresses, hasGuard: boolean): Promise<Front> {
  let server: ServerPorts | undefined;
  const socket = await holdAgain(addresses.temporalPort);
  // A home that has once been without the guard has histories that only its key opens.
  const mustSeal = !hasGuard || existsSync(layout(home).temporalKey);
  const sealed = mustSeal && (await (await import("./sealed/index.ts")).openSealed(home, socket, () => server?.grpc));
  if (!hasGuard) note("Temporal cannot be guarded here, so its calls are sealed.");
  const listen = (port: number) => openUi(port, () => server?.ui, sealed ? sealed.handleUi : passOn);
  const ui = await claimPort(addresses.uiPort, listen, { reserved: socket.port });
  Object.assign(addresses, { temporalPort: socket.port, uiPort: ui.port });
  return {
    socket,
    ports: [socket.port, ui.port, Number(new URL(ui.origin).port)],
    guarded: hasGuard ? (sealed ? await claimPort(randomPort(), holdPort) : socket) : undefined,
    async leadTo(ports) {
      server = ports;
      if (sealed) await sealed.adopt();
    },
    cut: () => (server = undefined),
  };
}

async function holdAgain(port: number): Promise<HeldPort> {
  for (let polls = 0; polls < RELEASE_POLLS; polls++, await sleep(POLL_MS)) {
    const held = unlessCode(["EADDRINUSE"], () => holdPort(port));
    if (held) return held;
  }
  return claimPort(port, holdPort);
}
