import type { StatePage } from "../../../core/inspection.ts";
import { MASK, privacyOf, withSecret } from "../../../core/run/privacy.ts";
import { type AuditEntry, fieldOf, LIVE, type Seal } from "../../../core/shared-state.ts";
import { Task } from "../../../core/task/task.ts";
import { isSealed } from "../../../store/blobs/keys.ts";
import { cellOf, readEntries, readSnapshot } from "../../../store/shared-state/log.ts";
import { membershipAt } from "../../../store/shared-state/travel.ts";
import { keyringFor, valueOf } from "../../../store/shared-state/values.ts";
import type { Store } from "../../../store/store.ts";
import type { Position } from "../../../store/trace/steps.ts";
import { auditEntry } from "../shared-state.ts";

const ENTRIES_PER_PAGE = 50;
const NO_SECRETS: Seal = { keyId: "", fields: [], texts: [] };

/** Looking is not a read: no sensitive value is given, so nothing enters the audit log. */
export async function statePage(store: Store, head: Position, options: { before?: number }): Promise<StatePage | null> {
  const { database, blobs } = store;
  const view = (await membershipAt(store, head))?.view;
  if (view === undefined) return null;
  const { definition } = await readSnapshot(database, view);
  const snapshot = await readSnapshot(database, view, { keys: Object.keys(definition.fields) });
  const keyring = await keyringFor(blobs.keys, snapshot);
  const whole = Object.entries(definition.fields).map(([key, { description, sensitive }]) => {
    const cell = cellOf(snapshot, key);
    const isSensitive = sensitive === true || (cell.value !== null && isSealed(cell.value));
    const { value, version, absent } = valueOf(keyring, cell, snapshot.nowMs);
    return { key, description, isSensitive, version, absent, value };
  });
  // Another field may repeat a sensitive value that this run has never met.
  const seal = whole
    .filter(({ isSensitive }) => isSensitive)
    .reduce((known, { key, value }) => withSecret(known, key, value), head.state.seal ?? NO_SECRETS);
  const privacy = privacyOf({ seal });
  const fields = whole.map((field) => ({ ...field, value: field.isSensitive ? MASK : privacy.maskData(field.value) }));

  // Positions have no gaps.
  const newest = Math.min(snapshot.position, (options.before ?? Infinity) - 1);
  const after = Math.max(newest - ENTRIES_PER_PAGE, 0);
  const history: AuditEntry[] = [];
  for await (const entry of readEntries(database, view, { after })) {
    if (entry.position > newest) break;
    const { value, ...event } = auditEntry(entry, { isReadable: !fieldOf(definition, entry.key ?? "")?.sensitive });
    history.unshift({ ...event, value: value === undefined ? undefined : privacy.maskData(value) });
  }
  const { role = null } = await blobs.readJson(head.state.task, Task);
  const { scope, tenant, branch } = view;
  return { scope, tenant, role, isPrivate: branch !== LIVE, fields, history, older: after > 0 ? after + 1 : undefined };
}
