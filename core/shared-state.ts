import { z } from "zod";
import { RefusedError } from "./errors.ts";
import { Json, JsonObject } from "./json.ts";
import { fields } from "./parse.ts";
import { Duration } from "./units.ts";

// A scope is one worksheet: the declared fields of one ticket, thread or deal of one tenant.

export const MAX_VALUE_BYTES = 64 * 1024;
export const DEFAULT_TENANT = "default";
/** The role of a task that names none. It is never the owner's. */
export const DEFAULT_ROLE = "agent";
/** The branch that teammates share. Each fork has one of its own. */
export const LIVE = "";

export const Label = z.string().regex(/^[^\p{Cc}\p{Cs}]{1,200}$/u, "expected 1 to 200 characters on one line");

export const FieldName = z
  .string()
  .regex(/^[A-Za-z][\w.-]{0,63}$/, "expected a field's name: a letter, then up to 63 letters, digits, _, . or -")
  .refine((name) => !(name in Object.prototype), "is a reserved name");

/** Has no recursive JSON Schema, which some model servers refuse. */
export const AnyJson = z
  .unknown()
  .refine((value) => Json.safeParse(value).success, "expected a JSON value") as z.ZodType<Json, Json>;

export const Field = fields({
  description: z.string().max(1000).optional(),
  /** Default: any JSON. */
  schema: JsonObject.optional(),
  /** Default: only the owner. */
  write: z.array(Label).optional(),
  /** Default: every role. */
  read: z.array(Label).optional(),
  /** A run whose role may write it passes the gate only if it has a value. */
  required: z.boolean().optional(),
  sensitive: z.boolean().optional(),
  ttl: Duration.optional(),
  /** For each status, those that may follow it. The field starts at the first. */
  transitions: z.record(z.string(), z.array(z.string())).optional(),
}).refine(
  ({ sensitive, transitions }) => !(sensitive && transitions),
  "a field with transitions lists its values in the open, so it cannot be sensitive",
);
export type Field = z.infer<typeof Field>;

export const Definition = fields({
  fields: z
    .record(FieldName, Field, {
      error: (issue) => (issue.code === "invalid_key" ? issue.issues[0]?.message : undefined),
    })
    .refine((all) => Object.keys(all).length <= 200, "a scope has at most 200 fields"),
});
export type Definition = z.infer<typeof Definition>;

export function fieldOf({ fields: all }: Definition, key: string): Field | undefined {
  return Object.hasOwn(all, key) ? all[key] : undefined;
}

export function sensitiveFields({ fields: all }: Definition): string[] {
  return Object.entries(all).flatMap(([key, { sensitive }]) => (sensitive ? key : []));
}

/** A `role` of null is the owner. */
export function mayRead({ read }: Field, role: string | null): boolean {
  return role === null || read === undefined || read.includes(role);
}

export function mayWrite({ write = [] }: Field, role: string | null): boolean {
  return role === null || write.includes(role);
}

export const STATE_FIELDS = {
  /** Decides which fields of the shared state the run may read and write. */
  role: Label.optional(),
  state: fields({
    scope: Label,
    tenant: Label.optional(),
    /** The model is told of these at its first turn, and whenever they have changed. */
    fields: z.array(FieldName).optional(),
  }).optional(),
};

export const ValueChange = fields({
  key: FieldName.describe("The field's name."),
  op: z.enum(["set", "append", "increment"]),
  value: AnyJson.describe("The new value, the item to add to a list, or the number to add."),
  ifVersion: z
    .int()
    .nonnegative()
    .optional()
    .describe("Write only if the field has this version. 0: it was never written."),
});
export type ValueChange = z.infer<typeof ValueChange>;

/** `token` is that of the writer's lease on the field. */
export type Change = (
  ValueChange | { key: string; op: "lease"; durationMs: number } | { key: string; op: "release" }
) & { token?: number };

export const Lease = z.object({ holder: z.string(), token: z.number(), untilMs: z.number() });
export type Lease = z.infer<typeof Lease>;

export type StateValue<Value = Json> = {
  value: Value | null;
  /** 0 until the first write. */
  version: number;
  /** Why `value` is null, unless null was written. `hidden`: the role may write the field and not read it. */
  absent?: "unset" | "expired" | "erased" | "hidden";
};

export type RefusalReason =
  | "unknown_field"
  | "forbidden"
  | "invalid"
  | "too_large"
  | "transition"
  | "conflict"
  | "leased"
  | "lease_lost"
  | "key_reused";

/** Nothing was changed. */
export class StateError extends RefusedError {
  override name = "StateError";

  constructor(
    message: string,
    readonly reason: RefusalReason,
    readonly key: string,
    /** For a conflict: the field as it is now. */
    readonly current?: StateValue,
  ) {
    super(message);
  }
}

/** One branch, as far as a position in the scope's log. */
export const Layer = z.object({ branch: z.string(), upTo: z.number() });
export type Layer = z.infer<typeof Layer>;

/** What a run's state holds about the shared state. */
export const Shared = z.object({
  /** Where it writes. Null: under its own id, which the first step of sibling forks cannot name. */
  branch: z.string().nullable(),
  /** What lies under that branch, nearest first. */
  base: z.array(Layer),
  /** The log's position at the baseline. */
  start: z.number(),
  /** The fields that it has written since. */
  written: z.array(z.string()),
  /** The version of each field that it last read. */
  seen: z.record(z.string(), z.number()),
  /** For the fields whose newer versions are among the results of this turn: the version that the model knew. */
  known: z.record(z.string(), z.number()).optional(),
  /** The tokens of its leases. */
  leases: z.record(z.string(), z.number()),
});
export type Shared = z.infer<typeof Shared>;

/** Set once a run has met a sensitive value. From then on its steps are encrypted. */
export const Seal = z.object({
  keyId: z.string(),
  /** The sensitive fields that it has used, and the texts of their values: what its trace masks. */
  fields: z.array(z.string()),
  texts: z.array(z.string()),
});
export type Seal = z.infer<typeof Seal>;

/** How a value is put to a model. Masking finds it by this form. */
export function valueLine(key: string, { value, version, absent }: StateValue): string {
  return absent ? `${key} is ${absent} (version ${version})` : `${key} = ${JSON.stringify(value)} (version ${version})`;
}

/** An entry of a scope's audit log. */
export interface AuditEntry {
  position: number;
  at: string;
  operation: string;
  key: string | null;
  actor: string;
  /** Null for the owner. */
  role: string | null;
  run: string | null;
  seq: number | null;
  /** The private branch of a fork. Null for the live state. */
  branch: string | null;
  oldVersion: number | null;
  version: number | null;
  /** Masked if the field is sensitive or the reader may not read it. */
  value?: Json;
  lease?: Lease;
  refusal?: string;
}
