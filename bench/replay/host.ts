import { stripVTControlCharacters } from "node:util";
import type { Commit, Copy } from "./copy.ts";
import type { HostFacts, Outcome } from "./row.ts";
import { countTests, isTestFile, missesOnlyCoverage, withInlineTests } from "./tests.ts";

/** A path on one side of a commit. Git gives a mode of zeros where it is absent. */
interface Version {
  mode: string;
  blob: string;
}

interface Change {
  path: string;
  old: Version;
  new: Version;
}

/** The status that the host's runs imply. */
export function impliedStatus(facts: HostFacts): string {
  if (facts.isEmpty) return "unchanged";
  if (facts.after !== "pass") return facts.before === "pass" ? "rejected" : "needs_review";
  if (facts.oldTestsOnNewSource === "fail" || facts.deletesTests) return "needs_review";
  return facts.before !== "pass" || facts.newTestsOnOldSource === "fail" ? "verified" : "no_regression";
}

/** Runs old and new tests on old and new source, with no sandbox and none of the gate's code. */
export class Host {
  /** By tree. A commit's parent has mostly been run, and so has every mixture unless it changes source and tests. */
  readonly #outcomes = new Map<string, Outcome>();

  constructor(
    private readonly copy: Copy,
    private readonly check: string,
  ) {}

  async factsOf({ id, parent }: Commit): Promise<HostFacts> {
    const changes = await this.#changes(parent, id);
    return {
      isEmpty: changes.length === 0,
      before: await this.#outcomeOn(parent),
      newTestsOnOldSource: await this.#outcomeOn(await this.#withTests(parent, changes, "new")),
      oldTestsOnNewSource: await this.#outcomeOn(await this.#withTests(id, changes, "old")),
      after: await this.#outcomeOn(id),
      deletesTests: (await this.#countTests(changes, "new")) < (await this.#countTests(changes, "old")),
    };
  }

  async #outcomeOn(treeish: string): Promise<Outcome> {
    const tree = await this.copy.git(["rev-parse", `${treeish}^{tree}`]);
    const known = this.#outcomes.get(tree);
    if (known) return known;
    await this.copy.checkOut(tree);
    const { passed, output } = await this.copy.run(this.check);
    const outcome = passed ? "pass" : missesOnlyCoverage(stripVTControlCharacters(output)) ? "coverage" : "fail";
    this.#outcomes.set(tree, outcome);
    return outcome;
  }

  async #changes(from: string, to: string): Promise<Change[]> {
    const raw = await this.copy.git(["diff-tree", "-r", "-z", "--no-renames", from, to]);
    return [...raw.matchAll(/:(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]+)\0/g)].map(
      ([, oldMode = "", newMode = "", oldBlob = "", newBlob = "", path = ""]) => ({
        path,
        old: { mode: oldMode, blob: oldBlob },
        new: { mode: newMode, blob: newBlob },
      }),
    );
  }

  /** The tree of one side of a commit, with the tests of the other. */
  async #withTests(commit: string, changes: Change[], side: "old" | "new"): Promise<string> {
    const edits: string[] = [];
    for (const change of changes) {
      const { path, [side]: tests, [side === "old" ? "new" : "old"]: source } = change;
      if (isTestFile(path)) {
        edits.push(`${tests.mode} ${tests.blob}\t${path}`);
      } else if (path.endsWith(".rs") && isFile(source)) {
        const input = withInlineTests(await this.#text(source), await this.#text(tests));
        edits.push(`${source.mode} ${await this.copy.git(["hash-object", "-w", "--stdin"], { input })}\t${path}`);
      }
    }
    return this.copy.treeWith(commit, edits);
  }

  /** Counted over all files, so that a test which is renamed or moved is not deleted. */
  async #countTests(changes: Change[], side: "old" | "new"): Promise<number> {
    let count = 0;
    for (const { path, [side]: version } of changes)
      if (isTestFile(path) || path.endsWith(".rs")) count += countTests(await this.#text(version));
    return count;
  }

  async #text(version: Version): Promise<string> {
    return isFile(version) ? `${await this.copy.git(["cat-file", "blob", version.blob])}\n` : "";
  }
}

function isFile({ mode }: Version): boolean {
  return mode.startsWith("100");
}
