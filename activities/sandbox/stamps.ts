import { lstatSync, type Stats, statSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { orUndefined } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import type { Site } from "../../core/run/run.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { ANY, glob, namesIn } from "../../store/ecosystems/disk.ts";
import { findToolchains } from "./toolchains.ts";

// A stamp changes when the files of the host that it covers do. It reads no content.

/** Bounds the time for which the worker is held up. */
const MAX_GRANTED_ENTRIES = 20_000;
const PYTHON_PACKAGES = [/^python/, /^(site|dist)-packages$/];
/** Where an installation keeps what a shim on PATH leads to, and Python its packages. */
const INSTALLED = [
  [/^(versions|toolchains)$/, ANY, "bin"],
  ["installs", ANY, ANY, "bin"],
  ["versions", ANY, "lib", ...PYTHON_PACKAGES],
  ["lib", ...PYTHON_PACKAGES],
  PYTHON_PACKAGES,
];

/** Covers each program on PATH, and the top level of the installations and package caches that a sandbox shows. */
export function stampToolchains({ host, workspacePath, environment }: Site): Hash {
  const { paths } = findToolchains({ ...host, workspacePaths: [workspacePath], environment });
  const roots = [...paths, "/usr", "/usr/local"];
  const installed = roots.flatMap((root) =>
    INSTALLED.flatMap((levels) => glob(root, ...levels).map((below) => join(root, below))),
  );
  const programs = [...host.path.split(":").filter(isAbsolute), ...(environment?.toolchains ?? [])];
  // Those of the project are in its snapshot.
  const places = new Set([...programs.filter((path) => !isWithin(path, workspacePath)), ...paths, ...installed]);
  const entries = [...places].flatMap((place) => [place, ...namesIn(place).map((name) => `${place}/${name}`)]);
  return sha256(
    entries
      .map((path) => {
        const stats = orUndefined(() => statSync(path, { throwIfNoEntry: false }));
        // A folder's time moves with every lock file, as it does when a shell starts pyenv.
        return stats?.isFile() ? stampOf(path, stats) : path;
      })
      .join("\0"),
  );
}

/** Covers all that is in these paths, at any depth. Undefined if that is too much. */
export function stampGranted(paths: string[]): Hash | undefined {
  const stamps: string[] = [];
  const ahead = paths.map((path) => ({ path, look: statSync }));
  for (const { path, look } of ahead) {
    const stats = orUndefined(() => look(path));
    if (ahead.length > MAX_GRANTED_ENTRIES) return undefined;
    stamps.push(stats ? stampOf(path, stats) : path);
    if (stats?.isDirectory()) for (const name of namesIn(path)) ahead.push({ path: join(path, name), look: lstatSync });
  }
  return sha256(stamps.join("\0"));
}

/** No program can set the time of the last change back. */
function stampOf(path: string, { ino, size, ctimeMs }: Stats): string {
  return `${path} ${ino} ${size} ${ctimeMs}`;
}
