import { probeSandbox } from "../../activities/sandbox/probe.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useSandboxes } from "../support/sandbox.ts";
import { describeCommands } from "./cases/commands.ts";
import { describeFiles } from "./cases/files.ts";
import { describeHost } from "./cases/host.ts";
import { describeLimits } from "./cases/limits.ts";
import { describeNetwork } from "./cases/network.ts";

const isRepeat = process.env.DROVER_TEST_IS_REPEAT !== undefined;

const MODES = [
  { backend: "overlay", landlockAbi: isRepeat ? 4 : undefined },
  { backend: "directory" },
  { backend: "directory", landlockAbi: 4, forbidsNamespaces: true },
];

describe.each(MODES)("%j", (mode) => {
  const sandboxes = useSandboxes(mode);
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

describe("with no user namespaces and an old kernel", () => {
  const { scratch } = useSandboxes({ forbidsNamespaces: true, landlockAbi: 3 });

  test("both back ends refuse, and name the cure", async () => {
    const problemOf = async (backend) => (await probeSandbox({ ...scratch.options, backend })).problem;
    expect(await problemOf("overlay")).toMatch(/cannot create namespaces.*user namespaces/i);
    expect(await problemOf("directory")).toMatch(/Landlock at ABI 3.*Linux 6.7/);
  });
});

repeatAsOtherUser(import.meta.url);
