import { errorCode } from "../../core/errors.ts";

const POSTGRES_DISK_FULL = "53100";

export function isDiskFull(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT", POSTGRES_DISK_FULL].includes(errorCode(error) ?? "");
}
