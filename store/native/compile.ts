import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { RefusedError } from "../../core/errors.ts";
import { sha256 } from "../blobs/hash.ts";
import { syncPath } from "../objects/objects.ts";

// Some compilers define _FORTIFY_SOURCE themselves, and warn if it is defined again.
const HARDENING = ["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-Wl,-z,relro,-z,now"];
export const FLAGS = ["-std=gnu11", "-O2", "-pthread", "-fPIE", "-pie", ...HARDENING];
const INSTALL_COMPILER =
  "Install one with the C library's headers: `sudo apt install build-essential`, " +
  "`sudo dnf install gcc glibc-devel`, or `sudo apk add build-base linux-headers`.";

/** This file is in store/native of a checkout, or in dist/store/native of a package. */
export function sourceDirectory(): string {
  const top = fileURLToPath(new URL("../..", import.meta.url));
  return join(top, basename(import.meta.url).endsWith(".ts") ? "." : "..", "native");
}

/** Returns the launcher's path in the cache, after compiling it if these sources have not been compiled before. */
export async function compileLauncher(cacheDirectory: string): Promise<string> {
  const directory = sourceDirectory();
  const names = (await readdir(directory)).filter((name) => /\.[ch]$/.test(name)).sort();
  const texts = await Promise.all(names.map((name) => readFile(join(directory, name), "utf8")));
  const hash = sha256(JSON.stringify([process.arch, FLAGS, names, texts]));
  const program = join(cacheDirectory, `launcher-${hash.slice(0, 16)}`);
  if (existsSync(program)) return program;

  await mkdir(cacheDirectory, { recursive: true });
  // Renamed into place when whole, so that neither a race nor a crash leaves half a program there.
  const partial = `${program}.${randomUUID()}`;
  try {
    await compile(directory, [...FLAGS, "-o", partial, ...names.filter((name) => name.endsWith(".c"))]);
    await syncPath(partial);
    await rename(partial, program);
  } finally {
    await rm(partial, { force: true });
  }
  return program;
}

async function compile(directory: string, args: string[]): Promise<void> {
  const result = await execa("cc", args, { cwd: directory, reject: false });
  if (result.code === "ENOENT") {
    throw new RefusedError(`The sandbox needs a C compiler, and there is no \`cc\` on PATH. ${INSTALL_COMPILER}`);
  }
  if (result.failed) {
    const output = result.stderr || result.shortMessage;
    throw new RefusedError(`\`cc\` is not a C compiler that can build the sandbox. ${INSTALL_COMPILER}\n${output}`);
  }
}
