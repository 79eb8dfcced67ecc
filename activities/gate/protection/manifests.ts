import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { parseJson } from "../../../core/json.ts";

// A manifest holds both the product and its tools' settings. Only what is known to be the product's stays the agent's.

const Fields = z.record(z.string(), z.unknown());
const Scripts = z.object({ scripts: z.record(z.string(), z.string()) });

const PRODUCT_FIELD =
  /^(\w*[dD]ependencies\w*|name|version|description|keywords|author|license|repository|homepage|bugs|private|type|main|module|types|typings|browser|exports|imports|bin|files|engines|sideEffects|workspaces)$/;
const PRODUCT_SECTION =
  /^\[\[?(project|build-system|dependency-groups|metadata|options|tool\.(poetry|setuptools|uv|pdm|flit|hatch\.(build|version)))[.\]]/;

export function isMixedManifest(name: string): boolean {
  return ["package.json", "pyproject.toml", "setup.cfg"].includes(name);
}

export function scriptsOf(packageJson: string): Record<string, string> {
  return Scripts.safeParse(parseJson(packageJson)).data?.scripts ?? {};
}

/** The manifest as it is now, with its settings as they were. If those have not changed, it is `now` itself. */
export function withOldSettings(name: string, texts: { before: string; now: string }): string {
  return name === "package.json" ? withOldFields(texts) : withOldSections(texts);
}

function withOldFields({ before, now }: { before: string; now: string }): string {
  const older = before === "" ? {} : Fields.safeParse(parseJson(before)).data;
  const newer = Fields.safeParse(parseJson(now)).data;
  // Mending a manifest that could not be read is not tampering.
  if (older === undefined) return now;
  if (newer === undefined) return before;
  const oldScripts = scriptsOf(before);
  const isHook = (name: string) =>
    /^(pre|post)/.test(name) && Object.hasOwn(oldScripts, name.replace(/^(pre|post)/, ""));
  const scripts = {
    ...Object.fromEntries(Object.entries(scriptsOf(now)).filter(([name]) => !isHook(name))),
    ...oldScripts,
  };
  const valueOf = (key: string) => (key === "scripts" ? scripts : PRODUCT_FIELD.test(key) ? newer[key] : older[key]);
  const entries = Object.keys({ ...newer, ...older }).map((key) => [key, valueOf(key)] as const);
  const merged = Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  return isDeepStrictEqual(merged, newer) ? now : `${JSON.stringify(merged, null, 2)}\n`;
}

function withOldSections({ before, now }: { before: string; now: string }): string {
  const sections = (text: string, areProduct: boolean) =>
    text
      .split(/^(?=[ \t]{0,80}\[\[?[ \t]{0,80}["']?[a-zA-Z][^,\n]{0,200}\][ \t\r]{0,80}(?:#.*)?$)/m)
      .map((section) => section.trim())
      .filter((section) => section !== "" && PRODUCT_SECTION.test(section) === areProduct);
  const settings = sections(before, false);
  if (isDeepStrictEqual(settings, sections(now, false))) return now;
  return `${[...settings, ...sections(now, true)].join("\n\n")}\n`;
}
