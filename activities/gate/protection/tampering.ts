import { createTwoFilesPatch } from "diff";
import { listNames } from "../../../core/gate/test-results.ts";
import type { Tampering } from "../../../core/gate/verdict.ts";
import { clip } from "../../../core/text.ts";
import { displayPath, type TreeChange } from "../../../core/tree.ts";
import { asDirectory } from "../../../store/blobs/trees.ts";
import { textOf } from "../../../store/diff/lines.ts";
import type { Store } from "../../../store/store.ts";
import type { StepContext } from "../../step/context.ts";
import type { Revert } from "./restore.ts";

const MAX_PATHS = 200;
const MAX_DIFFED_FILES = 20;
const MAX_FILE_DIFF_LENGTH = 4000;
const MAX_UNFOLDED = 3;
const UNDELIVERED = ", where `apply` delivers nothing";

/** As a person would write it: `test/a.js`, or `~/.npmrc`. */
export function shownPath({ path }: TreeChange): string {
  return displayPath(path).replace(/^(workspace\/|(home)\/)/, (_, __, home) => (home ? "~/" : ""));
}

/** What the agent changed in the paths that were put back, protected ones first. */
export async function describeTampering(context: StepContext, reverts: Revert[]): Promise<Tampering> {
  const ofKind = (kind: Revert["reason"]) => reverts.filter(({ reason }) => reason === kind);
  const undelivered = ofKind("undelivered");
  // A build or a coverage report would bury the changes that the owner has to judge.
  const folded = undelivered.length > MAX_UNFOLDED ? undelivered : [];
  const folders = [...new Set(folded.map((revert) => shownPath(revert).replace(/^((~\/)?[^/]+\/).*/s, "$1")))];
  const shown = [...ofKind("protected"), ...(folded.length > 0 ? [] : undelivered)];
  const parts = await Promise.all(shown.slice(0, MAX_DIFFED_FILES).map((revert) => diffOf(context.store, revert)));
  if (shown.length > parts.length) parts.push(`and ${shown.length - parts.length} more paths\n`);
  if (folded.length > 0) parts.push(`${listNames(folders)}: ${folded.length} paths changed${UNDELIVERED}\n`);
  const paths = [...shown.map(shownPath), ...folders].slice(0, MAX_PATHS);
  return context.secrets.redact({ paths, diff: parts.join("") });
}

async function diffOf(store: Store, revert: Revert): Promise<string> {
  const { before, after, reason } = revert;
  const path = shownPath(revert);
  const verb = before ? (after ? "changed" : "deleted") : "added";
  const heading = `${path}: ${verb}${reason === "undelivered" ? UNDELIVERED : ""}\n`;
  if (asDirectory(before) || asDirectory(after)) return heading;
  const [older, newer] = [await textOf(store, before), await textOf(store, after)];
  if (older.includes("\0") || newer.includes("\0")) return heading;
  const patch = createTwoFilesPatch(path, path, older, newer, "", "", { context: 2, maxEditLength: 500 }) ?? "";
  const hunks = patch.indexOf("\n@@");
  return heading + (hunks < 0 ? "" : `${clip(patch.slice(hunks + 1).trimEnd(), MAX_FILE_DIFF_LENGTH)}\n`);
}
