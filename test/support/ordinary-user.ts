import { chmodSync, chownSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";

const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));
const NODE_PREFIX = dirname(dirname(process.execPath));
const AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/** Jest's own limit is for one case. */
const WHOLE_FILE_TIMEOUT_MS = 900_000;

export const isRoot = process.geteuid() === 0;

function isOpenToAll(path) {
  return (statSync(path).mode & 0o001) !== 0 && (path === "/" || isOpenToAll(dirname(path)));
}

/**
 * Runs Node in the checkout as the kind of user that this process is not: as `nobody` if it is root, and otherwise as
 * the root of a user namespace. The child has its own HOME and TMPDIR, and no other variables than `env`.
 * Paths in `args` must be relative to the checkout. Never rejects for an exit code.
 */
async function runNodeAsOtherUser(args, { env = {}, shown = [] }) {
  const scratch = mkdtempSync(join(tmpdir(), "drover-user-"));
  const home = join(scratch, "home");
  chmodSync(scratch, 0o755);
  mkdirSync(home);
  if (isRoot) chownSync(home, 65534, 65534);

  // A checkout or a Node under root's home is shown elsewhere, in a mount namespace of the child's own.
  const binds = [];
  const [checkout, prefix] = [CHECKOUT, NODE_PREFIX].map((path, index) => {
    if (!isRoot || isOpenToAll(path)) return path;
    const target = join(scratch, String(index));
    mkdirSync(target);
    binds.push([path, target]);
    return target;
  });
  // Programs that cannot be moved stay at their paths, under an empty folder in place of root's home.
  const pinned = isRoot ? shown.filter((path) => !isOpenToAll(path)) : [];
  const stand = join(scratch, "root");
  if (pinned.length > 0) {
    for (const path of pinned) mkdirSync(join(stand, relative(homedir(), path)), { recursive: true });
    binds.push(...pinned.map((path) => [path, join(stand, relative(homedir(), path))]), [stand, homedir()]);
  }
  const script = `while [ "$1" != -- ]; do mount --rbind "$1" "$2" || exit; shift 2; done; cd "$2" && shift 2 && exec "$@"`;
  const wrapper = isRoot
    ? ["--mount", "sh", "-c", script, "sh", ...binds.flat(), "--", checkout, ...AS_NOBODY]
    : ["-r"];
  const PATH = `${prefix}/bin:${isRoot ? "/usr/local/bin:/usr/bin:/bin" : process.env.PATH}`;
  try {
    return await execa("unshare", [...wrapper, join(prefix, relative(NODE_PREFIX, process.execPath)), ...args], {
      cwd: CHECKOUT,
      env: { PATH, HOME: home, TMPDIR: home, ...env },
      extendEnv: false,
      reject: false,
    });
  } finally {
    rmSync(home, { recursive: true, force: true });
    // The mounts went with the child, so only empty folders are left.
    await execa("find", [scratch, "-depth", "-type", "d", "-empty", "-delete"]);
  }
}

/**
 * Call last in a test file, with `import.meta.url`. Runs the whole file again as the other kind of user, beside this
 * run and without Jest's global set-up, and adds a test that all of it passed there. `shown` are folders of
 * programs that it needs.
 */
export function repeatAsOtherUser(fileUrl, { env = {}, shown = [] } = {}) {
  if (process.env.DROVER_TEST_IS_REPEAT) return;
  const { jest: settings } = JSON.parse(readFileSync(join(CHECKOUT, "package.json"), "utf8"));
  const config = JSON.stringify({
    ...settings,
    testMatch: ["**/*.ts"],
    globalSetup: undefined,
    globalTeardown: undefined,
  });
  const file = relative(CHECKOUT, fileURLToPath(fileUrl));
  const jestArgs = ["node_modules/jest/bin/jest.js", "--config", config, "--runTestsByPath", file];
  let repeat;
  beforeAll(() => {
    repeat = runNodeAsOtherUser(["--experimental-vm-modules", ...jestArgs], {
      env: { ...env, DROVER_TEST_IS_REPEAT: "1" },
      shown,
    });
  });
  afterAll(() => repeat, WHOLE_FILE_TIMEOUT_MS);
  test(
    "every case of this file also passes as the other kind of user, root or ordinary",
    async () => {
      const { failed, stderr } = await repeat;
      if (failed) throw new Error(stderr);
      expect(stderr).toMatch(/^Tests: +(\d+) passed, \1 total$/m);
    },
    WHOLE_FILE_TIMEOUT_MS,
  );
}
