import type { Json } from "../../core/json.ts";

/** The rules are one argument of a command, which Linux limits to 128 KiB. */
const MAX_RULES = 1000;
const MAX_NAME_LENGTH = 64;

const MENTION = /\$([\w:-]+)/g;
/** `[$any](PATH)` names a skill by its file. */
const LINK_START = /\[(?=\$[\w:-]+\]\s*\()/g;

/**
 * `$name` in a prompt has Codex read the user's skill of that name into it, and no setting stops that. A prompt quotes
 * files and output, so each name in it is switched off. The text changes only where no such rule can be made.
 */
export function withoutSkills(prompt: string): { prompt: string; rules: Json[] } {
  const names = new Set<string>();
  const harmless = prompt.replace(LINK_START, "[ ").replace(MENTION, (mention, name: string) => {
    if (names.size < MAX_RULES && name.length <= MAX_NAME_LENGTH) names.add(name);
    return names.has(name) ? mention : `$ ${name}`;
  });
  return { prompt: harmless, rules: [...names].map((name) => ({ name, enabled: false })) };
}
