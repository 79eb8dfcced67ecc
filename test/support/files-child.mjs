import { json } from "node:stream/consumers";
import { applyChanges, undoApply } from "../../dist/client/changes/index.js";
import { importWorkspace } from "../../dist/store/files/import.js";
import { openStore } from "../../dist/store/store.js";

const { location, operation, request } = await json(process.stdin);
const store = await openStore(location);
const run = { import: importWorkspace, apply: applyChanges, undo: undoApply }[operation];
try {
  console.log(JSON.stringify(await run(store, { ...request, onProgress: (files) => console.error(files) })));
} catch (error) {
  console.log(JSON.stringify({ error: error.name, message: error.message }));
}
await store.database.close();
