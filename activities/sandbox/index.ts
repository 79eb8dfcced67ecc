export { Launcher } from "./launcher.ts";
export { probeSandbox, type ProbeResult } from "./probe.ts";
export type * from "./types.ts";
export { SandboxError } from "./wire.ts";
