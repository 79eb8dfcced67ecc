import { json } from "node:stream/consumers";
import { applyChanges, undoApply } from "../../dist/client/changes/index.js";
import { importWorkspace } from "../../dist/store/import/import.js";
import { openStore } from "../../dist/store/store.js";

const { location, operation, request } = await json(process.stdin);
const store = await openStore(location);
const run = { import: importWorkspace, apply: applyChanges, undo: undoApply }[operation];

// It kills itself, since a kill from the test could come after its last file.
const onProgress = (files) => files > request.killAfter && process.kill(process.pid, "SIGKILL");
const copyTo = store.blobs.copyTo.bind(store.blobs);
let copies = 0;
store.blobs.copyTo = (...args) => (onProgress(++copies), copyTo(...args));
try {
  console.log(JSON.stringify(await run(store, { ...request, onProgress })));
} catch (error) {
  console.log(JSON.stringify({ error: error.name, message: error.message }));
}
await store.database.close();
