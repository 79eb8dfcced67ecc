import { once } from "node:events";
import { request } from "node:http";
import { execa } from "execa";
import { readState } from "../../client/stack/state.ts";
import { readOwnPorts } from "../../store/settings/addresses.ts";
import { isRoot } from "./ordinary-user.ts";

/** Only root can become a second user. As anyone else, the cases that need one do not exist. */
export const withSecondUser = (define: () => void) => (isRoot ? define() : undefined);

/** For each port, listens on another and makes the connection there as `nobody`. */
const RELAY = `
  const net = require("node:net");
  process.setgid(65534), process.setuid(65534);
  const [localAddress, ...ports] = process.argv.slice(1);
  const open = (port) => new Promise((resolve) => {
    const server = net.createServer((near) => {
      const far = net.connect({ host: "127.0.0.1", port: Number(port), localAddress });
      require("node:stream").pipeline(near, far, near, () => near.destroy());
    }).listen(0, "127.0.0.1", () => resolve(server.address().port));
  });
  Promise.all(ports.map(open)).then((opened) => console.log(JSON.stringify(opened)));`;

/** What is sent to `ports[n]` of the result reaches `ports[n]` of the argument from a process of another user. */
export async function asSecondUser(ports: number[], { from = "127.0.0.1" } = {}) {
  const relay = execa(process.execPath, ["-e", RELAY, from, ...ports.map(String)], { reject: false });
  const [line] = await once(relay.stdout, "data");
  return { ports: JSON.parse(line) as number[], [Symbol.dispose]: () => void relay.kill() };
}

export const portOf = (address: string) => Number(address.split(":").at(-1));

/** Temporal's own CLI. It never throws. */
export function temporalCli(home: string, args: string[], address = readState(home).temporal.address) {
  return execa(readState(home).temporal.cli, [...args, "--address", address], { reject: false });
}

/** What a port says to a request of HTTP/1: a status, or the error. A gRPC port that lets it in gives a parser's. */
export function knock(port: number, host = `127.0.0.1:${port}`): Promise<number | string> {
  return new Promise((resolve) => {
    request({ host: "127.0.0.1", port, path: "/api/v1/namespaces", headers: { host }, agent: false }, (response) =>
      resolve(response.destroy().statusCode),
    )
      .on("error", (error) => resolve(error.code))
      .end();
  });
}

/** No port of the stack gives a second user a byte, and an approval does nothing. */
export async function expectClosedToSecondUser(home: string, run) {
  const ports = readOwnPorts(home);
  // gRPC for the frontend, history and matching; HTTP for the API, metrics, the UI, its front and the inspector.
  expect(ports.length).toBeGreaterThanOrEqual(8);
  for (const from of ["127.0.0.1", "127.0.0.2"]) {
    using relay = await asSecondUser(ports, { from });
    const answers = await Promise.all(relay.ports.map((port, index) => knock(port, `127.0.0.1:${ports[index]}`)));
    expect(answers.filter((answer) => answer !== "ECONNRESET")).toEqual([]);
  }
  using relay = await asSecondUser([portOf(readState(home).temporal.address)]);
  const before = await run.info();
  const approve = ["workflow", "signal", "--workflow-id", run.id, "--name", "approve"];
  expect((await temporalCli(home, approve, `127.0.0.1:${relay.ports[0]}`)).stderr).toContain("failed reaching server");
  expect(await run.info()).toMatchObject({ status: "waiting", head: before.head });
}
