import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { DroverError, errorMessage, UsageError } from "../../core/errors.ts";
import { type TaskDefinition, withProgram } from "../../core/task/definition.ts";
import type { Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { evaluateInNode } from "../../store/program-source.ts";
import { saveProgram } from "../../store/programs.ts";
import type { Store } from "../../store/store.ts";

/** Scripts that have been built in this process, until a run stores them. */
const built = new Map<string, string>();

/** The tasks that a TypeScript or JavaScript file exports, by name. */
export async function loadCodeFile(file: string): Promise<Map<string, TaskDefinition>> {
  const path = resolve(file);
  if (!existsSync(path)) throw new UsageError(`Cannot read ${file}: there is no such file.`);
  const source = await bundle(path);
  const code = sha256(source);
  built.set(code, source);
  try {
    const tasks = [...evaluateInNode({ source, path })];
    return new Map(
      tasks.map(([name, task]) => [
        name,
        withProgram(task, { code, path, export: name, scripts: {} }) as TaskDefinition,
      ]),
    );
  } catch (cause) {
    if (cause instanceof DroverError) throw cause;
    throw new UsageError(`${file} threw while it was being loaded: ${errorMessage(cause).split("\n")[0]}`, { cause });
  }
}

/** One script with the owner's own modules in it. Packages stay outside, and are found from the file's folder. */
async function bundle(path: string): Promise<string> {
  const { build, formatMessages } = await import("esbuild");
  try {
    const { outputFiles } = await build({
      entryPoints: [path],
      absWorkingDir: dirname(path),
      bundle: true,
      packages: "external",
      platform: "node",
      format: "cjs",
      target: "node20",
      write: false,
      sourcemap: "inline",
      sourcesContent: false,
      logLevel: "silent",
      // A function that is made from text has no import() and no import.meta.
      supported: { "dynamic-import": false },
      define: {
        "import.meta.url": JSON.stringify(pathToFileURL(path).href),
        "import.meta.dirname": JSON.stringify(dirname(path)),
      },
    });
    return outputFiles.map(({ text }) => text).join("");
  } catch (cause) {
    const { errors = [] } = Object(cause) as Partial<import("esbuild").BuildFailure>;
    const details = (await formatMessages(errors, { kind: "error", color: false })).join("").trimEnd();
    throw new UsageError(`${path} does not compile.\n${details || errorMessage(cause)}`, { cause });
  }
}

/** Stores a task's code, and the `script:` models that the code or the input names, since a worker has neither file. */
export async function storeProgram(store: Store, batch: BlobBatch, task: Task, input?: unknown): Promise<Task> {
  const { program } = task;
  if (program === undefined) return task;
  const source = built.get(program.code) ?? "";
  if (source !== "") await saveProgram(store, source);
  const { loadScript } = await import("./data-file.ts");
  const scripts = { ...program.scripts };
  for (const [text, directory] of [
    [source, dirname(program.path)],
    [JSON.stringify(input ?? null), "."],
  ] as const) {
    for (const [, model = "", file = ""] of text.matchAll(/"(script:([^"\\]+))"/g)) {
      const path = resolve(directory, file);
      if (existsSync(path)) scripts[model] = await batch.putJson(await loadScript(path));
    }
  }
  return { ...task, program: { ...program, scripts } };
}
