export { exec } from "./exec.ts";
export { firing } from "./firing.ts";
export { fork } from "./fork.ts";
export { run } from "./run.ts";
