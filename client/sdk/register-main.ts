// Registers the tasks of one file for `serve`. Whatever the file's top level leaves running ends with this process.
import { DroverError, errorMessage } from "../../core/errors.ts";
import { ClientContext } from "../context.ts";
import { type Registered, registerTasks } from "./serve.ts";

async function register(file: string): Promise<Registered> {
  try {
    await using context = await ClientContext.open({ env: process.env });
    return { names: await registerTasks(context, file) };
  } catch (error) {
    return { problem: `${error instanceof DroverError ? "" : `${file} was not registered: `}${errorMessage(error)}` };
  }
}

process.send?.(await register(process.argv[2] ?? ""), () => process.exit());
