import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import pg from "pg";

/**
 * A TCP relay before a Postgres, which can stop passing bytes and tell neither end, as a NAT or a pooler does. Those
 * who use its `url` give up on a silent server after `patienceSeconds`.
 */
export async function startRelay(databaseUrl: string, { patienceSeconds = 2 } = {}) {
  const { host, port, user, database } = new pg.Client({ connectionString: databaseUrl });
  const target = host.startsWith("/") ? { path: `${host}/.s.PGSQL.${port}` } : { host, port };
  const sockets = new Set<Socket>();
  const live = new Set<Socket>();
  let isSilent = false;
  const keep = (socket: Socket) => (sockets.add(socket), socket.on("error", () => {}));
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    keep(near);
    if (isSilent) return;
    const far = keep(connect({ ...target, allowHalfOpen: true }));
    live.add(near);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on("data", (bytes) => live.has(near) && to.write(bytes));
      from.on("end", () => live.has(near) && to.end());
      from.on("close", () => live.has(near) && (sockets.delete(from), to.destroySoon()));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    url: `postgresql://${user}@${address}/${database}?sslmode=disable&connect_timeout=${patienceSeconds}`,
    /** The open connections go silent for good. New ones work. */
    drop: () => live.clear(),
    /** New ones are silent too, until `mend`. */
    vanish() {
      isSilent = true;
      live.clear();
    },
    mend: () => void (isSilent = false),
    [Symbol.dispose]() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
