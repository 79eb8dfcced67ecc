import { captured, fileBeside, type Language } from "../runner.ts";
import { rewriteJavaScript } from "./control.ts";

const TITLE = /\b(?:test|it|tape|specify)(?:\.\w+)?\(\s{0,80}(["'`])(.{1,300}?)\1/g;

/** TypeScript too. */
export const javascript: Language = {
  files: /\.[cm]?[jt]sx?$/,
  hooks: {
    "hook.cjs": fileBeside(import.meta.url, "hook.cjs"),
    "node.env.sh": fileBeside(import.meta.url, "env.sh"),
  },
  variable: { name: "NODE_OPTIONS", prefix: '"$DROVER_NODE_OPTIONS "' },
  titlesIn: (source) => captured(source, TITLE),
  control: rewriteJavaScript,
};
