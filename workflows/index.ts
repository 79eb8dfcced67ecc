export { exec } from "./exec.ts";
export { fork } from "./fork.ts";
export { run } from "./run.ts";
