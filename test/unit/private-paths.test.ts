import { chmodSync, chownSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { findPrivatePaths } from "../../activities/sandbox/policy.ts";
import { writeFiles } from "../support/sandbox.ts";

const opt = writeFiles(mkdtempSync(join(tmpdir(), "drover-opt-")), { "app/key": "", "app/open": "", "closed/a": "" });
afterAll(() => rmSync(opt, { recursive: true }));

test("a system folder that root does not own is searched for private files too", async () => {
  for (const [path, mode] of [
    ["", 0o755],
    ["app", 0o755],
    ["app/open", 0o644],
    ["app/key", 0o600],
    ["closed", 0o700],
  ])
    chmodSync(join(opt, path), mode);
  if (process.geteuid() === 0) chownSync(opt, 65534, 65534);
  expect((await findPrivatePaths([opt])).sort()).toEqual([join(opt, "app/key"), join(opt, "closed")]);
});
