import { describeWork } from "./support/sandbox-cases/work.ts";
import { useSandboxes } from "./support/sandbox.ts";

describe.each([{ backend: "overlay" }, { backend: "directory", landlockAbi: 4 }])("%j", (mode) => {
  describeWork(useSandboxes(mode));
});
