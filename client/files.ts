import { closeSync, openSync, readFileSync } from "node:fs";
import type { z } from "zod";
import { unlessCode } from "../core/errors.ts";
import { parseJson } from "../core/json.ts";

/** A file that this creates is its owner's alone. */
export function withFile<Result>(path: string | Buffer, flags: string, use: (fd: number) => Result): Result {
  const fd = openSync(path, flags, 0o600);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

/** Undefined for a file that is missing, or that a power cut has damaged. */
export function readJson<T>(path: string, schema: z.ZodType<T>): T | undefined {
  const text = unlessCode(["ENOENT", "ENOTDIR", "EACCES"], () => readFileSync(path, "utf8"));
  return schema.safeParse(parseJson(text ?? "")).data;
}
