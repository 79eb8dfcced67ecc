export { Launcher } from "./launcher.ts";
export { probeSandbox, type ProbeResult } from "./probe.ts";
export type { CapturedOutput, Command, CommandResult, LauncherOptions, Sandbox, SandboxSpec } from "./types.ts";
export { SandboxError } from "./wire.ts";
