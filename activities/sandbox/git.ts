import type { Site } from "../../core/run/run.ts";
import { readSettingsIn } from "../../store/git/config.ts";
import { GIT_FILES } from "../../store/git/home.ts";
import { filesWithCredentials } from "../../store/git/redact.ts";

/** Git reads the clean copy of the user's system settings, and not those of the worker's machine. */
export function gitVariables(home: string): Record<string, string> {
  return { GIT_CONFIG_SYSTEM: `${home}/${GIT_FILES.system}` };
}

/**
 * This machine's git settings that must be hidden, such as an `/etc/gitconfig` with a token. The others stay in view,
 * since git fails on a file that it may not read, and a test suite may clear the variable above.
 */
export async function privateGitConfigs(host: Site["host"]): Promise<string[]> {
  return filesWithCredentials(await readSettingsIn("/", { PATH: `${host.path}:/usr/bin:/bin`, HOME: host.home }));
}
