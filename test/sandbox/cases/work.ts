import { once } from "node:events";
import { readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { execa } from "execa";
import { sh, uniqueSleep, until, worker } from "../../support/sandbox.ts";

/** Go reserves far more address space than this. */
const ORDINARY = { processes: 64, memoryBytes: 2 ** 30, diskBytes: 2 ** 30 };

const succeeded = (stdout) => ({ exitCode: 0, stdout: expect.stringContaining(stdout), stderr: expect.any(String) });

/** Answers as a proxy would for any host, CONNECT included, with the files of a folder. */
function proxyFor(directory) {
  const server = createServer((request, response) => {
    try {
      response.end(readFileSync(join(directory, new URL(request.url, "http://host").pathname)));
    } catch {
      response.writeHead(404).end();
    }
  });
  const accept = (socket) => server.emit("connection", socket);
  server.on("connect", (_request, socket) => (socket.write("HTTP/1.1 200 OK\r\n\r\n"), accept(socket)));
  return { relayedPorts: [], hasGrantedHosts: true, accept };
}

/** Slow, and so run once for each back end. */
export function describeWork({ scratch, folder, spec, open }) {
  describe("real toolchains", () => {
    test("npx tsx runs a file", async () => {
      const lower = folder({
        "home/": "",
        "workspace/a.ts": "console.log(1 as number)",
        "workspace/node_modules/.bin/": "",
      });
      const packages = join(lower, "workspace/node_modules");
      await execa("cp", ["-r", "tsx", "esbuild", "@esbuild", packages], { cwd: "node_modules" });
      symlinkSync("../tsx/dist/cli.mjs", join(packages, ".bin/tsx"));
      const result = await sh(await open({ root: lower }), "npx --offline tsx a.ts");
      expect(result).toMatchObject({ exitCode: 0, stdout: "1\n" });
    });

    // A real test needs Go's library, which takes minutes to compile: test/opt-in/go.opt.ts has one.
    test("go test compiles a package", async () => {
      const files = { "workspace/go.mod": "module a\n", "workspace/a.go": "package a\nfunc A() {}" };
      expect(await sh(await open({ files }), "go test", { limits: ORDINARY })).toEqual(succeeded("no test files"));
    });

    test("cargo test", async () => {
      const manifest = '[package]\nname = "a"\nversion = "1.0.0"\nedition = "2021"\n';
      const files = {
        "workspace/Cargo.toml": manifest,
        "workspace/src/lib.rs": "#[test] fn adds() { assert_eq!(1 + 1, 2) }",
      };
      expect(await sh(await open({ files }), "cargo test --lib", { limits: ORDINARY })).toEqual(succeeded("1 passed"));
    });

    test("pip installs through the proxy into a venv, where pytest runs", async () => {
      const served = folder({
        "a.py": "x = 1",
        "a-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: a\nVersion: 1\n",
        "a-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "a-1.dist-info/RECORD": "",
      });
      await execa("python3", ["-m", "zipfile", "-c", "a-1-py3-none-any.whl", "a.py", "a-1.dist-info"], { cwd: served });
      const files = { "workspace/test_a.py": "import a\ndef test_a(tmp_path): assert a.x == 1" };
      const script = `python3 -m venv --without-pip --system-site-packages v && . v/bin/activate &&
      python -m pip install -q --disable-pip-version-check http://files.test/a-1-py3-none-any.whl &&
      PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q`;
      expect(await sh(await open({ files, egress: proxyFor(served) }), script)).toEqual(succeeded("1 passed"));
    });

    test("curl, git, npm and Node's fetch go through the proxy", async () => {
      const served = folder({
        text: "text\n",
        "package/package.json": '{"name":"a","version":"1.0.0"}',
        "package/index.js": "console.log('npm')",
      });
      const prepare = `tar czf a.tgz package && git init -q -b main r && cd r &&
      git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m git && git update-server-info`;
      await execa("sh", ["-c", prepare], { cwd: served });
      const script = `set -e; curl -sS http://files.test/text; git clone -q http://files.test/r/.git; git -C r log --format=%s
      npm install --silent --no-audit http://files.test/a.tgz
      node -e 'require("a"); fetch("http://files.test/text").then((r) => r.text()).then(console.log)'`;
      const sandbox = await open({ files: { "workspace/package.json": "{}" }, egress: proxyFor(served) });
      expect(await sh(sandbox, script)).toEqual(succeeded("text\ngit\nnpm\ntext\n"));
    });

    test("every process dies with the worker, even a paused one", async () => {
      const child = uniqueSleep();
      const code = `const sandbox = await (await sandboxes.Launcher.start(input.options)).open(input.spec);
      const onOutput = () => void sandbox.whilePaused(() => new Promise(() => console.log("paused")));
      await sandbox.run({ argv: ["sh", "-c", input.script], onOutput });`;
      const script = `setsid ${child.script} & until grep -qx sleep /proc/$!/comm; do :; done; echo up; wait`;
      const [program, ...args] = worker(code, { options: scratch.options, spec: spec(), script });
      const running = execa(program, args, { reject: false });
      await once(running.stdout, "data");
      expect(child.find().state).toBe("T");
      running.kill("SIGKILL");
      await running;
      await until(() => child.find() === undefined);
    });
  });
}
