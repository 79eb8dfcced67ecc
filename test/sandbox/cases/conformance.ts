import { probeSandbox } from "../../../activities/sandbox/probe.ts";
import { useSandboxes } from "../../support/sandbox.ts";
import { describeCommands } from "./commands.ts";
import { describeFiles } from "./files.ts";
import { describeHost } from "./host.ts";
import { describeLimits } from "./limits.ts";
import { describeNetwork } from "./network.ts";

const isRepeat = process.env.DROVER_TEST_IS_REPEAT !== undefined;

const MODES = [
  { backend: "overlay", landlockAbi: isRepeat ? 4 : undefined },
  { backend: "directory" },
  { backend: "directory", landlockAbi: 4, forbidsNamespaces: true },
];

/** What every back end must do. `variant` is as for `useSandboxes`. */
export function describeConformance(variant) {
  describe.each(MODES)("%j", (mode) => {
    const sandboxes = useSandboxes({ ...mode, variant });
    describeCommands(sandboxes);
    describeFiles(sandboxes);
    describeHost(sandboxes);
    describeNetwork(sandboxes);
    describeLimits(sandboxes);

    test("the probe tries the guards, and says what enforces each", async () => {
      const { backend, landlockAbi = expect.any(Number) } = mode;
      const probe = await probeSandbox({ ...sandboxes.scratch.options, backend });
      const line = { what: expect.stringContaining("ports cannot be reached"), by: expect.any(String) };
      expect(probe).toEqual({ ok: true, backend, landlockAbi, guards: expect.arrayContaining([line]) });
    });
  });
}
