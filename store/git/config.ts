import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { displayPath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";
import { askGit } from "./git.ts";

/** One setting, in bytes. The key is as git lists it: `section.name` or `section.Subsection.name`. */
export interface Setting {
  key: string;
  value: string;
}

export interface SourcedSetting extends Setting {
  scope: string;
  /** The file that holds it, which may be an included one. */
  file?: string;
}

const LIST = ["--list", "-z", "--show-scope", "--show-origin"];
const NO_OTHER_CONFIG = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };

/** All that git goes by in a folder, from the weakest setting to the strongest. Empty if git cannot say. */
export function readSettingsIn(directory: string, env?: Variables): Promise<SourcedSetting[]> {
  return list(directory, ["config", ...LIST], { env });
}

/** The user's settings for any repository: with what each conditional include would add, whatever its condition. */
export async function readGlobalSettings(env?: Variables): Promise<SourcedSetting[]> {
  const settings = await readSettingsIn("/", env);
  const seen = new Set<string>();
  for (const setting of settings) {
    if (!/^includeif\..+\.path$/.test(setting.key)) continue;
    const file = settingPath(setting, env?.HOME ?? homedir(), dirname(setting.file ?? "/"));
    if (seen.has(file)) continue;
    seen.add(file);
    settings.push(...(await list("/", ["config", "--file", file, "--includes", ...LIST], { env })));
  }
  return settings;
}

/** One of a git directory's files, with all that it includes. Empty if git cannot read it. */
export async function readConfigFile(gitDirectory: string, file: string, env?: Variables): Promise<SourcedSetting[]> {
  const args = ["config", "--file", file, "--includes", ...LIST];
  const options = { env: { ...env, ...NO_OTHER_CONFIG } };
  // Conditional includes need the repository, which git refuses if, say, its work tree is gone.
  const settings = await list("/", ["--git-dir", gitDirectory, ...args], options);
  return settings.length > 0 ? settings : list("/", args, options);
}

/** Follows no include. */
export function parseConfig(input: Buffer): Promise<SourcedSetting[]> {
  return list("/", ["config", "--file", "-", "--no-includes", ...LIST], { input, env: NO_OTHER_CONFIG });
}

async function list(directory: string, args: string[], options: { input?: Buffer; env?: Variables }) {
  const { ok, output } = await askGit(directory, args, { ...options, withOwnSettings: false });
  const records = (ok ? output : "").matchAll(/([^\0]*)\0(file:)?([^\0]*)\0([^\n\0]*)(?:\n([^\0]*))?\0/g);
  return [...records].map(([, scope = "", isFile, origin = "", key = "", value = "true"]): SourcedSetting => {
    return { key, value, scope, file: isFile && resolve(directory, displayPath(origin)) };
  });
}

export function lastOf<Each extends Setting>(settings: Each[], key: string): Each | undefined {
  return settings.findLast((setting) => setting.key === key);
}

export function settingPath({ value }: Setting, home: string, base: string): string {
  const path = displayPath(value).replace(/^~(?=\/)/, () => home);
  return resolve(base, path);
}

export function splitKey(key: string): { section: string; subsection?: string; name: string } {
  const [first, last] = [key.indexOf("."), key.lastIndexOf(".")];
  const subsection = first === last ? undefined : key.slice(first + 1, last);
  return { section: key.slice(0, Math.max(first, 0)), subsection, name: key.slice(last + 1) };
}

/** As git itself would write them. */
export function formatConfig(settings: Setting[]): Buffer {
  const escaped = (text: string) => text.replace(/["\\]/g, "\\$&");
  let [text, current] = ["", ""];
  for (const { key, value } of settings) {
    const { section, subsection, name } = splitKey(key);
    const header = subsection === undefined ? `[${section}]\n` : `[${section} "${escaped(subsection)}"]\n`;
    const plain = escaped(value).replaceAll("\n", "\\n").replaceAll("\t", "\\t");
    text += `${header === current ? "" : header}\t${name} = ${/^ | $|[#;\r\v\f]/.test(value) ? `"${plain}"` : plain}\n`;
    current = header;
  }
  return Buffer.from(text, "latin1");
}
