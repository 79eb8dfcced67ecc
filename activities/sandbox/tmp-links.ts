import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { orUndefined } from "../../store/ecosystems/disk.ts";
import type { SandboxSpec } from "./types.ts";

/** Leads the caches that tools keep in TMPDIR to the private home, which is at `home` in this sandbox. */
export function linkTmp({ environment, tmpDirectory }: SandboxSpec, home: string): void {
  for (const [name, place] of Object.entries(environment?.tmpLinks ?? {})) {
    const path = join(tmpDirectory, name);
    // An earlier command may have put a folder there, and then keeps it.
    orUndefined(() => {
      rmSync(path, { force: true });
      symlinkSync(join(home, place), path);
    });
  }
}
