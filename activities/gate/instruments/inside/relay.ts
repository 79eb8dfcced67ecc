// Runs inside the sandbox, as the argument of `node --eval`: it can import built-in modules and types only.
import { once } from "node:events";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

export interface RelayInput {
  port: number;
  /** A Unix socket in the temporary folder, on which the worker listens. */
  socketName: string;
}

const { port, socketName } = (await json(process.stdin)) as RelayInput;
const service = connect(port, "localhost");
await once(service, "connect");
process.chdir(tmpdir());
const worker = connect(socketName);
await pipeline(worker, service, worker);
