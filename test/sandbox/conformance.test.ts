import { probeSandbox } from "../../activities/sandbox/probe.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useSandboxes } from "../support/sandbox.ts";
import { describeConformance } from "./cases/conformance.ts";

describeConformance();

describe("with no user namespaces and an old kernel", () => {
  const { scratch } = useSandboxes({ forbidsNamespaces: true, landlockAbi: 3 });

  test("both back ends refuse, and name the cure", async () => {
    const problemOf = async (backend) => (await probeSandbox({ ...scratch.options, backend })).problem;
    expect(await problemOf("overlay")).toMatch(/cannot create namespaces.*user namespaces/i);
    expect(await problemOf("directory")).toMatch(/Landlock at ABI 3.*Linux 6.7/);
  });
});

repeatAsOtherUser(import.meta.url);
