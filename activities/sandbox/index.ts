export { Launcher } from "./launcher.ts";
export { probeSandbox, type ProbeOptions, type ProbeResult } from "./probe.ts";
export type * from "./types.ts";
export { SandboxError } from "./wire.ts";
export type { Guard } from "./trial.ts";
