import { cargo } from "./cargo.ts";
import type { Ecosystem } from "./ecosystem.ts";
import { go } from "./go.ts";
import { bun } from "./javascript/bun.ts";
import { corepack, node, npm } from "./javascript/node.ts";
import { playwright } from "./javascript/playwright.ts";
import { pnpm } from "./javascript/pnpm.ts";
import { yarn } from "./javascript/yarn.ts";
import { gradle } from "./jvm/gradle.ts";
import { java } from "./jvm/java.ts";
import { maven } from "./jvm/maven.ts";
import { conda } from "./python/conda.ts";
import { pip } from "./python/pip.ts";
import { poetry } from "./python/poetry.ts";
import { uv } from "./python/uv.ts";
import { system } from "./system.ts";
import { asdf, mise, nvm, pyenv, rustup } from "./version-managers.ts";

export const ECOSYSTEMS: Ecosystem[] = [
  [system, nvm, mise, asdf, pyenv, rustup],
  [node, npm, corepack, pnpm, yarn, bun, playwright],
  [pip, uv, poetry, conda],
  [go, cargo],
  [java, maven, gradle],
].flat();
