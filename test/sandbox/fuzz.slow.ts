import { join } from "node:path";
import { execa } from "execa";
import { compile, nativeSources, SANITIZERS, useSandboxes } from "../support/sandbox.ts";

const { DROVER_TEST_SEED: SEED = "1", DROVER_TEST_FUZZ_ROUNDS: ROUNDS = "30000" } = process.env;
/** The fuzzer includes these, for their static functions, and has a `main` of its own. */
const INCLUDED = ["devices.c", "limits.c", "renames.c", "sockets.c", "main.c"];

const { folder } = useSandboxes();

test(
  `the launcher's parsers stand ${ROUNDS} rounds from seed ${SEED}`,
  async () => {
    const sources = ["test/support/fuzz-launcher.c", ...nativeSources(...INCLUDED)];
    const fuzzer = await compile(join(folder(), "fuzz"), [...SANITIZERS, ...sources]);
    const { stdout, stderr } = await execa(fuzzer, [SEED, ROUNDS], { cwd: folder({ "a/a/": "", "0/": "", "1": "" }) });
    expect([stdout, stderr]).toEqual([expect.stringContaining(`${ROUNDS} addresses, ${ROUNDS} names`), ""]);
  },
  120_000 + 2 * Number(ROUNDS),
);
