import { ava } from "./ava/index.ts";
import { bun } from "./bun/index.ts";
import { cargo } from "./cargo/index.ts";
import { go } from "./go/index.ts";
import { gradle } from "./gradle/index.ts";
import { jest } from "./jest/index.ts";
import { maven } from "./maven/index.ts";
import { mocha } from "./mocha/index.ts";
import { nodeTest } from "./node-test/index.ts";
import { pytest } from "./pytest/index.ts";
import type { Language, Runner } from "./shared/runner.ts";
import { tap } from "./tap/index.ts";
import { tape } from "./tape/index.ts";
import { unittest } from "./unittest/index.ts";
import { vitest } from "./vitest/index.ts";

export const RUNNERS: Runner[] = [
  nodeTest,
  jest,
  vitest,
  mocha,
  ava,
  tape,
  tap,
  bun,
  pytest,
  unittest,
  go,
  cargo,
  maven,
  gradle,
];

export const LANGUAGES: Language[] = [...new Set(RUNNERS.flatMap(({ language }) => language ?? []))];
