import { errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import { type Definition, fieldOf, sensitiveFields } from "../../core/shared-state.ts";
import { isSealed } from "../blobs/keys.ts";
import type { Queries } from "../database.ts";
import { compileSchema } from "../json-schema.ts";
import type { Store } from "../store.ts";
import {
  type Actor,
  appendEntries,
  findSnapshot,
  readEntries,
  readSnapshot,
  storeDefinition,
  type View,
} from "./log.ts";

/** Declares a scope, or replaces its definition. Values stay as they are. */
export async function defineScope(store: Store, view: View, definition: Definition, actor: Actor): Promise<void> {
  requireValidSchemas(definition);
  const hasSecrets = sensitiveFields(definition).length > 0;
  const isStored = await store.database.transaction(async (queries) => {
    const old = await findSnapshot(queries, view, { lock: true });
    if (JSON.stringify(old?.definition) === JSON.stringify(definition)) return true;
    for (const [key, { sensitive = false }] of Object.entries(definition.fields)) {
      const before = old && fieldOf(old.definition, key);
      if (old && (!before || Boolean(before.sensitive) !== sensitive))
        await requireSameSecrecy(queries, view, { key, sensitive });
    }
    const keyId = old?.keyId ?? (hasSecrets ? await store.blobs.keys.create() : null);
    const revision = old?.revision ?? 0;
    if (!(await storeDefinition(queries, view, { revision, definition, keyId }))) return false;
    await appendEntries(queries, view, { revision: revision + 1, entries: [{ ...actor, operation: "define" }] });
    return true;
  });
  // Someone else made the scope at the same moment.
  if (!isStored) await defineScope(store, view, definition, actor);
}

/** Destroys the scope's key, and gives it a new one for later values. Returns its sensitive fields. */
export function eraseScope({ database, blobs }: Store, view: View, actor: Actor): Promise<string[]> {
  return database.transaction(async (queries) => {
    const { definition, revision, keyId } = await readSnapshot(queries, view, { lock: true });
    if (keyId === null) throw new RefusedError(`Scope "${view.scope}" has no sensitive field, so nothing is erasable.`);
    await storeDefinition(queries, view, { revision, definition, keyId: await blobs.keys.create() });
    await appendEntries(queries, view, { revision: revision + 1, entries: [{ ...actor, operation: "erase" }] });
    // Before the commit: a crash then leaves a scope that must be erased again, and never a key that nothing names.
    await blobs.keys.destroy(keyId);
    return sensitiveFields(definition);
  });
}

function requireValidSchemas({ fields }: Definition): void {
  for (const [key, { schema }] of Object.entries(fields)) {
    try {
      if (schema) compileSchema(schema, key);
    } catch (cause) {
      throw new UsageError(`The schema of ${key} is not a valid JSON Schema: ${errorMessage(cause)}`, { cause });
    }
  }
}

/** The log cannot be rewritten, so a value that was stored in the open can never be made secret. */
async function requireSameSecrecy(queries: Queries, view: View, field: { key: string; sensitive: boolean }) {
  for await (const { value } of readEntries(queries, view, { key: field.key })) {
    if (value === null) continue;
    if (isSealed(value) === field.sensitive) return;
    throw new RefusedError(`${field.key} has been written, so \`sensitive\` cannot change. Declare a new field.`);
  }
}
