import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";

/** A repeat as another user has no global set-up, and a TMPDIR of its own. */
const root = process.env.DROVER_TEST_ROOT ?? tmpdir();

/** The environment of a user of the stack that all test files share. The first one to need it starts it. */
export const sharedEnv = { ...process.env, DROVER_HOME: join(root, "home") };

export async function openSharedStore(env = sharedEnv) {
  const settings = readSettings(env);
  const { databaseUrl } = await ensureStack(settings);
  return openStore({ ...settings, databaseUrl });
}

/** A new folder with these files, removed when the suite ends. */
export function scratch(files: Record<string, string | Buffer> = {}) {
  const directory = mkdtempSync(join(root, "scratch-"));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content);
  }
  return directory;
}
