// Prints the median time of a `true` under sandbox-runtime as a library. Its one-time start is not counted.
import { spawnSync } from "node:child_process";
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";

process.chdir(process.argv[2]);
await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
const samples = [];
for (let round = 0; round < 15; round++) {
  const began = performance.now();
  const { status, stderr } = spawnSync(await SandboxManager.wrapWithSandbox("true"), { shell: true });
  if (status !== 0) throw new Error(String(stderr));
  samples.push(performance.now() - began);
}
console.log(samples.sort((a, b) => a - b)[7]);
await SandboxManager.reset();
process.exit(0);
