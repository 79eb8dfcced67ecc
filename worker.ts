import { realpathSync } from "node:fs";
import { rename, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { readSettings, type Settings } from "./store/settings/settings.ts";

// `--bundle` is a step of the build, and `--probe` says whether this machine can confine a command. With neither, this
// is a worker, for the Postgres and Temporal that its environment names. Each mode loads only what it needs.

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const BUNDLE = here("workflow-bundle.js");

async function bundle(): Promise<void> {
  const { bundleWorkflowCode, DefaultLogger } = await import("@temporalio/worker");
  const { code } = await bundleWorkflowCode({
    workflowsPath: here("workflows/index.js"),
    logger: new DefaultLogger("ERROR"),
  });
  const { catalogue } = await import("./activities/effects/tools.ts");
  const { CATALOGUE_FILE } = await import("./store/tool-catalogue.ts");
  await replace(BUNDLE, code);
  await replace(fileURLToPath(CATALOGUE_FILE), JSON.stringify(catalogue()));
}

/** A running stack may read it at any moment. */
async function replace(path: string, content: string): Promise<void> {
  await writeFile(`${path}.${process.pid}`, content);
  await rename(`${path}.${process.pid}`, path);
}

async function probe(): Promise<void> {
  const { chooseBackend } = await import("./activities/sandbox/probe.ts");
  console.log(JSON.stringify(await chooseBackend(readSettings(process.env))));
}

/** Makes this process a worker. It exits once SIGTERM or SIGINT has drained it. */
export async function serve(settings: Settings, { needsSandbox = false } = {}): Promise<never> {
  await (await import("./activities/serve.ts")).serve(settings, { bundle: BUNDLE, needsSandbox });
  // Sandboxes end with this process.
  process.exit(0);
}

// `drover worker` imports this file.
if (realpathSync(process.argv[1] ?? ".") === fileURLToPath(import.meta.url)) {
  if (process.argv.includes("--bundle")) await bundle();
  else await (process.argv.includes("--probe") ? probe() : serve(readSettings(process.env)));
}
