import { useSandboxes } from "../support/sandbox.ts";
import { describeWork } from "./cases/work.ts";

describe.each([{ backend: "overlay" }, { backend: "directory", landlockAbi: 4 }])("%j", (mode) => {
  describeWork(useSandboxes(mode));
});
