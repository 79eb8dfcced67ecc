import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { connect, isIP } from "node:net";
import { addAbortSignal } from "node:stream";
import type { Dialer } from "./types.ts";

/** Node's default, a quarter of a second, gives up on an address that is merely far away. */
const NEXT_ADDRESS_AFTER_MS = 2000;

export const systemDialer: Dialer = {
  async resolve(name) {
    return (await lookup(name, { all: true })).map(({ address }) => address);
  },

  async dial(addresses, port, signal) {
    signal.throwIfAborted();
    const answers = addresses.map((address) => ({ address, family: isIP(address) }));
    const socket = connect({
      // Node tries several addresses only when they come from a lookup, and looks up only a name.
      host: "resolved.invalid",
      lookup: (_name, _options, answer) => process.nextTick(answer, null, answers),
      port,
      autoSelectFamily: true,
      autoSelectFamilyAttemptTimeout: NEXT_ADDRESS_AFTER_MS,
      allowHalfOpen: true,
      noDelay: true,
    });
    await once(addAbortSignal(signal, socket).on("error", ignore), "connect");
    return socket;
  },
};

/** For a stream's `error` event, which ends the process if nothing listens. Whoever uses the stream sees it close. */
export function ignore(): void {}
