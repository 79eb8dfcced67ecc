import { randomInt } from "node:crypto";
import { inflict, timeLimit } from "../faults/inflict.ts";

const seed = Number(process.env.DROVER_TEST_SEED ?? randomInt(1e6));
const faults = Number(process.env.DROVER_TEST_FAULTS ?? 200);

test(
  `${faults} faults from seed ${seed} lose nothing`,
  async () => {
    const report = await inflict({ seed, faults });
    process.stderr.write(`${JSON.stringify(report)}\n`);
    expect(report).toMatchObject({ faults, problems: [], overlooked: [] });
  },
  timeLimit(faults),
);
