import { readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { printed, python, sh } from "../../support/sandbox.ts";

const SYSTEM_PATH = "/usr/bin:/bin";
const says = (text) => `#!/bin/sh\necho ${text}\n`;

/** Python that tries each kind of change on a file, and prints those that worked. */
const tryChanges = (file) => `
import fcntl, os
file, home = "${file}", os.environ["HOME"]
fd = os.open(file, os.O_RDONLY)
os.symlink(os.path.abspath(file), home + "/link")
for change in """
open(file, "a"); os.truncate(file, 0); os.unlink(file); os.rename(file, home + "/moved"); os.link(file, home + "/hard");
open(file + ".new", "w"); os.mkdir(file + ".new"); os.chmod(file, 0); os.fchmod(fd, 0); os.chmod(home + "/link", 0);
os.chmod(f"/proc/self/fd/{fd}", 0); os.chmod(os.path.dirname(file), 0o777); os.utime(file); os.utime(fd, (1, 1));
os.chown(file, -1, os.getgid()); os.setxattr(file, "user.a", b"1"); os.setxattr(fd, "user.a", b"1");
fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))""".split(";"):
    try: eval(change.strip()); print(change)
    except OSError: pass`;

export function describeFiles({ folder, open }) {
  describe("the host's files", () => {
    test("a readable folder can be read and not changed in any way, and what lies beside it cannot be read", async () => {
      const outer = folder({ "shown/file": "text", beside: "SECRET" });
      const file = join(outer, "shown/file");
      const before = statSync(file);
      const sandbox = await open({ readable: [join(outer, "shown"), join(outer, "missing")] });
      expect(await sh(sandbox, `cat ${file} ${outer}/beside`)).toMatchObject({ exitCode: 1, stdout: "text" });
      expect(await python(sandbox, tryChanges(file))).toEqual(printed(""));
      expect(statSync(file)).toMatchObject({ mode: before.mode, ctimeMs: before.ctimeMs });
    });

    test("the original workspace stays hidden inside a readable folder, and PATH leads to the branch", async () => {
      const outer = folder({
        notes: "notes\n",
        "app/bin/tool": says("original"),
        "app/.env": "SECRET",
        "git/config": "SECRET",
      });
      const sandbox = await open({
        files: { "workspace/bin/tool": says("branch") },
        workspacePath: join(outer, "app"),
        gitPath: join(outer, "git"),
        readable: [outer, join(outer, "app/.env")],
        host: { path: `${outer}/app/bin:${SYSTEM_PATH}`, home: folder() },
      });
      expect((await sh(sandbox, `tool; cd ${outer}; cat notes app/.env git/config`)).stdout).toBe("branch\nnotes\n");
    });

    test("the worker's own Node runs whatever PATH says, and no file for root alone is readable", async () => {
      const sandbox = await open({ host: { path: SYSTEM_PATH, home: folder() } });
      const script = `"${process.execPath}" -p 1; find /etc -maxdepth 1 -type f ! -perm -004 -exec head -c1 {} + 2>/dev/null | wc -c`;
      expect(await sh(sandbox, script)).toEqual(printed("1\n0\n"));
    });

    test("toolchains under the home run, and the rest of the home stays out", async () => {
      const secrets = [
        ".ssh/id",
        ".npmrc",
        ".cargo/credentials.toml",
        ".local/share/keyrings/k",
        "notes",
        "lib/notes",
        ".nvm/versions/node/v1/etc/npmrc",
        ".local/share/pipx/venvs/other/x",
        ".config/gh/hosts.yml",
      ];
      const home = folder({
        ...Object.fromEntries(secrets.map((name) => [name, "SECRET"])),
        ".nvm/versions/node/v1/bin/": "",
        ".nvm/versions/node/v1/lib/node_modules/a/cli": says("nvm"),
        ".pyenv/shims/b": '#!/bin/bash\npyenv-rehash && exec "${0%/*}/../versions/3/bin/b"',
        ".pyenv/versions/3/bin/b": says("pyenv"),
        ".cargo/bin/rustup": '#!/bin/sh\nexec "$RUSTUP_HOME/toolchains/stable/c"',
        ".rustup/toolchains/stable/c": says("rustup"),
        ".local/bin/": "",
        ".local/share/pipx/venvs/d/bin/d": '#!/bin/sh\n. "$(dirname "$(readlink -f "$0")")/../lib/d"',
        ".local/share/pipx/venvs/d/lib/d": "echo pipx",
        "bin/e": says("own"),
      });
      symlinkSync("../lib/node_modules/a/cli", join(home, ".nvm/versions/node/v1/bin/a"));
      symlinkSync("versions/node/v1", join(home, ".nvm/current"));
      symlinkSync(join(home, ".local/share/pipx/venvs/d/bin/d"), join(home, ".local/bin/d"));
      symlinkSync("../.ssh/id", join(home, "bin/key"));
      const good = [".nvm/current/bin", ".pyenv/shims", ".cargo/bin", ".local/bin", "bin"];
      const tooWide = ["", "..", ".local", ".cargo", ".ssh", ".config", "missing"];
      const path = [...[...good, ...tooWide].map((name) => `${home}/${name}`), "/", ".", "", "..", SYSTEM_PATH].join(
        ":",
      );
      const sandbox = await open({ host: { path, home } });
      expect(await sh(sandbox, "a; b; rustup; d; e")).toEqual(printed("nvm\npyenv\nrustup\npipx\nown\n"));
      expect((await sh(sandbox, `cd ${home}; cat ${secrets.join(" ")} bin/key; grep -Rls SECRET .`)).stdout).toBe("");
    });

    test("hidden paths stay hidden inside a shown folder, and when PATH names them", async () => {
      const tools = folder({ shown: "SECRET", "data/bin/x": "SECRET", file: "SECRET" });
      const sandbox = await open({
        host: { path: `${tools}:${tools}/data/bin:${SYSTEM_PATH}`, home: folder() },
        hiddenPaths: ["data", "file", "missing"].map((name) => join(tools, name)),
      });
      expect((await sh(sandbox, `cd ${tools}; grep -ls SECRET $PWD/{shown,data/bin/x,file}`)).stdout).toBe(
        `${tools}/shown\n`,
      );
    });
  });

  describe("writable paths", () => {
    const files = { "workspace/src/a": "a", "workspace/src-not/b": "b", "workspace/notes": "old" };

    test("only they can be changed", async () => {
      const sandbox = await open({ files, writable: ["src/", "./notes", "src/a"] });
      const script = "echo new >notes; mkdir src/d; mv src/a src/d; chmod 600 notes src/d/a; touch ~/x $TMPDIR/x";
      expect(await sh(sandbox, script)).toEqual(printed(""));
      expect(await python(sandbox, tryChanges("src-not/b"))).toEqual(printed(""));
      const read = (name) => readFileSync(join(sandbox.root, "workspace", name), "utf8");
      expect(["notes", "src/d/a", "src-not/b"].map(read)).toEqual(["new\n", "a", "b"]);
    });

    test("with none, git can still tell the status", async () => {
      const root = folder({ ...files, "home/": "" });
      await execa("sh", ["-c", "git init -q && git add notes && echo newer >notes"], { cwd: join(root, "workspace") });
      const sandbox = await open({ root, writable: [] });
      expect(await sh(sandbox, "git status --short -uno")).toEqual(printed("AM notes\n"));
      expect(await python(sandbox, tryChanges(".git/config"))).toEqual(printed(""));
    });

    test("one that is missing, outside or behind a link is refused", async () => {
      const root = folder({ ...files, "home/": "" });
      symlinkSync("src-not", join(root, "workspace/link"));
      await expect(open({ root, writable: ["link"] })).rejects.toThrow("link, which leads through a link");
      await expect(open({ root, writable: ["link/b"] })).rejects.toThrow("leads through a link");
      await expect(open({ root, writable: ["nope"] })).rejects.toThrow("nope: No such file");
      await expect(open({ root, writable: ["src/../.."] })).rejects.toThrow("inside the workspace");
      await expect(open({ root, readable: ["/"] })).rejects.toThrow("narrower path");
    });
  });
}
