import { createRequire } from "node:module";
import { orUndefined, UsageError } from "../core/errors.ts";
import type { Provider } from "../core/model/model.ts";

/** The optional peers, which only those who use them install. */
export const MODEL_PACKAGES = {
  azure: { name: "@ai-sdk/azure", major: 3 },
  bedrock: { name: "@ai-sdk/amazon-bedrock", major: 4 },
  gemini: { name: "@ai-sdk/google", major: 3 },
  vertex: { name: "@ai-sdk/google-vertex", major: 4 },
};

/** Throws if this provider needs a package that the module at `from` cannot load. */
export function requirePackage(provider: Provider, from = import.meta.url): void {
  const [, needed] = Object.entries(MODEL_PACKAGES).find(([name]) => name === provider) ?? [];
  if (needed === undefined) return;
  const { name, major } = needed;
  const manifest = orUndefined(() => createRequire(from)(`${name}/package.json`) as { version: string });
  if (manifest?.version.startsWith(`${major}.`)) return;
  throw new UsageError(
    `${provider}: models need the package ${name}${manifest ? ` in version ${major}, not ${manifest.version}` : ""}. ` +
      `Run \`npm install ${name}@${major}\` where Drover is installed, with -g if Drover was.`,
  );
}
