import { randomInt } from "node:crypto";
import { inflict, timeLimit } from "../faults/inflict.ts";

/** Several seeds, with commas between them, run at once, and each has that many faults. */
const seeds = (process.env.DROVER_TEST_SEED ?? `${randomInt(1e6)}`).split(",").map(Number);
const faults = Number(process.env.DROVER_TEST_FAULTS ?? 200);

test.concurrent.each(seeds)(
  `${faults} faults from seed %d lose nothing`,
  async (seed) => {
    const report = await inflict({ seed, faults, showsProgress: true });
    process.stderr.write(`${JSON.stringify(report)}\n`);
    expect(report).toMatchObject({ faults, problems: [], overlooked: [] });
  },
  timeLimit(faults),
);
