import { Connection } from "./connection.ts";
import type { Store } from "./store.ts";

// An MCP client's process, or that of a terminal at which someone takes questions, holds a lock on its run. The lock goes with the process, however that ends.

type Kind = "client" | "terminal";

const KEY = "hashtextextended($2 || ' of ' || $1, 0)";
const RETAKE_MS = 1000;

/** Holds the lock until disposed, and takes it again after Postgres has been away. */
export function announceClient({ database }: Store, runId: string, kind: Kind = "client"): AsyncDisposable {
  let held: Connection | undefined;
  const take = async () => {
    if (held) return;
    const connection = (held = new Connection({ connectionString: database.url }));
    const drop = () => {
      if (held === connection) held = undefined;
      void connection.end();
    };
    connection.on("error", drop);
    await connection
      .connect()
      .then(() => connection.query(`select pg_advisory_lock_shared(${KEY})`, [runId, kind]))
      .catch(drop);
  };
  const timer = setInterval(() => void take(), RETAKE_MS).unref();
  void take();
  return {
    async [Symbol.asyncDispose]() {
      clearInterval(timer);
      await held?.end();
    },
  };
}

export async function hasClient({ database }: Store, runId: string, kind: Kind = "client"): Promise<boolean> {
  return (await database.run(`select where pg_try_advisory_xact_lock(${KEY})`, [runId, kind])) === 0;
}
