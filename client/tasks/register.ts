import { nameTask } from "../../store/programs.ts";
import type { ClientContext } from "../context.ts";
import { loadCodeFile } from "./code-file.ts";
import { loadTask } from "./load.ts";
import { prepareTask } from "./prepare.ts";

/** A task goes by its `name`, or else by the name of its export. */
export async function registerTasks(context: ClientContext, file: string): Promise<string[]> {
  const names: string[] = [];
  for (const exported of (await loadCodeFile(file)).keys()) {
    const batch = context.store.blobs.batch();
    const task = await prepareTask(context, batch, { definition: await loadTask(`${file}#${exported}`) });
    await batch.flush();
    names.push(task.name ?? exported);
    await nameTask(context.store, task.name ?? exported, task);
  }
  return names;
}
