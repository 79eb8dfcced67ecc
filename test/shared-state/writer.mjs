// Five writers of 50 increments each, by compare-and-set. Killed and started again, it goes on where it was.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, StateError } from "../../dist/client/index.js";

const drover = await connect();

async function incrementOnce(state, idempotencyKey) {
  for (;;) {
    try {
      const { value, version } = await state.get("count");
      return await state.set("count", (value ?? 0) + 1, { ifVersion: version, idempotencyKey });
    } catch (error) {
      // The key is in the log already: an earlier try was committed, and its answer was lost.
      if (error.reason === "key_reused") return undefined;
      await sleep(Math.random() * (error instanceof StateError ? 100 : 200));
    }
  }
}

await Promise.all(
  [1, 2, 3, 4, 5].map(async (index) => {
    const by = `${process.argv[2]}-${index}`;
    const state = await drover.state("counter", { by });
    for (let round = 0; round < 50; round++) await incrementOnce(state, `${by}-${round}`);
  }),
);
await drover.close();
