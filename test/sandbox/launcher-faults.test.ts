import { readFileSync } from "node:fs";
import { execa } from "execa";
import { probeSandbox } from "../../activities/sandbox/probe.ts";
import {
  ancestorOf,
  listProcesses,
  printed,
  python,
  sh,
  uniqueSleep,
  until,
  useSandboxes,
} from "../support/sandbox.ts";

const BACKENDS = ["overlay", "directory"];

describe.each([{ landlockAbi: 4 }, {}])("an id that a host process has taken over, with %j", (mode) => {
  let bystander;
  const variant = () => {
    bystander = execa("sleep", ["600"], { detached: true, reject: false });
    return { fault: `RECYCLED_ID=${bystander.pid}` };
  };
  const { open } = useSandboxes({ backend: "directory", variant, ...mode });
  afterAll(() => bystander.kill("SIGKILL"));

  test("gets no signal from a pause, from a command's end or from the sandbox's", async () => {
    const [sandbox, child, stop] = [await open(), uniqueSleep(), new AbortController()];
    const stateOfBystander = () => listProcesses().find(({ pid }) => pid === bystander.pid)?.state;
    const running = sh(sandbox, `setsid ${child.script} & wait`, { signal: stop.signal }).catch(() => {});
    await until(child.find);
    expect(await sandbox.whilePaused(async () => [child.find().state, stateOfBystander()])).toEqual(["T", "S"]);
    stop.abort();
    await running;
    await sandbox.close();
    bystander.kill("SIGTERM");
    expect([child.find(), (await bystander).signal]).toEqual([undefined, "SIGTERM"]);
  });
});

describe.each(BACKENDS)("on %s", (backend) => {
  describe("a failed accept", () => {
    const { open } = useSandboxes({ backend, variant: () => ({ fault: "FAILS_ACCEPT=1" }) });

    test("ends no sandbox and no command", async () => {
      const first = await open();
      const waiting = sh(first, "until [ -e go ]; do sleep 0.01; done; echo first");
      expect(await sh(await open(), "echo second")).toEqual(printed("second\n"));
      await sh(first, "touch go");
      expect(await waiting).toEqual(printed("first\n"));
    });
  });

  describe("under another seccomp supervisor", () => {
    const { scratch } = useSandboxes({ backend, variant: () => ({ fault: "HAS_SUPERVISOR=1" }) });

    test("the probe names WSL2's cure", async () => {
      const { problem } = await probeSandbox({ ...scratch.options, backend });
      expect(problem).toMatch(/cannot install the seccomp filter.*networkingMode=nat/);
    });
  });

  describe("a hung init", () => {
    const { open } = useSandboxes({ backend, answerTimeoutMs: 3000 });

    test("is given up, and its command is killed", async () => {
      const [sandbox, child, stop] = [await open(), uniqueSleep(), new AbortController()];
      const running = sh(sandbox, `exec ${child.script}`, { signal: stop.signal }).catch((error) => error);
      await until(child.find);
      process.kill(ancestorOf(child.find(), 1).pid, "SIGSTOP");
      stop.abort();
      expect([(await running).message, child.find()]).toEqual(["The sandbox has stopped answering.", undefined]);
      expect(await sh(await open(), "echo next")).toEqual(printed("next\n"));
    });
  });
});

describe("on directory", () => {
  const { open } = useSandboxes({ backend: "directory" });

  test("connects that wait take a bounded number of the init's threads", async () => {
    const code = `
import os, socket, threading, time
server = socket.socket(socket.AF_UNIX); server.bind("s"); server.listen(0)
refused = threading.Event()
def connect():
    if socket.socket(socket.AF_UNIX).connect_ex("s"): refused.set()
threading.stack_size(2 ** 16)
for _ in range(1100): threading.Thread(target=connect, daemon=True).start()
print(refused.wait(20), len(os.listdir(f"/proc/{os.getppid()}/task")) <= 1025, flush=True); os._exit(0)`;
    expect(await python(await open(), code)).toEqual(printed("True True\n"));
  });

  test("the init lets go of sockets that were closed unused", async () => {
    const [sandbox, child] = [await open(), uniqueSleep()];
    const code = `import os, socket
for _ in range(3000): socket.socket().close()
os.execvp("sleep", "${child.script}".split())`;
    python(sandbox, code).catch(() => {});
    await until(child.find);
    const init = ancestorOf(child.find(), 1).pid;
    // Only root may list the descriptors of an init, but anyone may see how many it has room for.
    expect(Number(/FDSize:\s*(\d+)/.exec(readFileSync(`/proc/${init}/status`, "utf8"))[1])).toBeLessThanOrEqual(512);
  });
});
