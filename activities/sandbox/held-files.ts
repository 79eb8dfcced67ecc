import { chmodSync, closeSync, constants, existsSync, fstatSync, openSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { toBytePath } from "../../core/tree.ts";
import { removeTree } from "../../store/files/restore.ts";
import type { DirectoryFiles, OverlayFiles } from "./types.ts";
import { SandboxDiedError } from "./wire.ts";

/** The worker's hold on the files of one sandbox. */
export interface HeldFiles {
  readonly root: string;
  /** Takes the holder's process id and its answer to the plan. */
  attach(pid: string, answer: string[]): { ownAddresses: string[] };
  /** Before the holder ends. */
  detach(): void;
  /** After the holder has ended. */
  cleanUp(): Promise<void>;
}

/** `link` becomes the root: a descriptor's number is used again after close, and a name of its own is not. */
export function holdOverlay({ workDirectory }: OverlayFiles, link: string): HeldFiles {
  let overlayFd: number | undefined;
  return {
    root: link,
    attach(pid, [fd, device]) {
      try {
        overlayFd = openSync(`/proc/${pid}/fd/${fd}`, constants.O_RDONLY | constants.O_DIRECTORY);
      } catch (error) {
        throw new SandboxDiedError(error);
      }
      if (String(fstatSync(overlayFd).dev) !== device) throw new SandboxDiedError();
      symlinkSync(`/proc/${process.pid}/fd/${overlayFd}`, link);
      return { ownAddresses: [] };
    },
    detach() {
      rmSync(link, { force: true });
      if (overlayFd !== undefined) closeSync(overlayFd);
    },
    async cleanUp() {
      // The kernel leaves folders there with mode 000, which an ordinary user could not remove.
      for (const name of ["work", "work/incompat", "work/incompat/volatile"]) {
        const path = join(workDirectory, name);
        if (existsSync(path)) chmodSync(path, 0o700);
      }
    },
  };
}

export function holdDirectory({ root }: DirectoryFiles, memoryDirectory: string): HeldFiles {
  return {
    root,
    attach: (_pid, ownAddresses) => ({ ownAddresses }),
    detach() {},
    async cleanUp() {
      if (existsSync(memoryDirectory)) await removeTree(toBytePath(memoryDirectory));
    },
  };
}
