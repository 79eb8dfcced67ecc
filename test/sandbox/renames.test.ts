import { chmodSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { OutputBuffer } from "../../activities/sandbox/sandbox.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { printed, python, sh, useSandboxes } from "../support/sandbox.ts";

const { folder, open } = useSandboxes();

test("what is kept does not depend on how the stream was cut", () => {
  const property = fc.property(fc.array(fc.uint8Array()), fc.nat(40), (chunks, keepBytes) => {
    const [capture, whole] = [new OutputBuffer(keepBytes), Buffer.concat(chunks)];
    for (const chunk of chunks) capture.add(Buffer.from(chunk));
    const head = whole.subarray(0, Math.ceil(keepBytes / 2));
    const tail = whole.subarray(Math.max(head.length, whole.length - Math.floor(keepBytes / 2)));
    expect(capture.result()).toEqual({ head, tail, totalBytes: whole.length });
  });
  fc.assert(property, { seed: 1 });
});

test("the worker and the commands see each other's writes, and the layer does not change", async () => {
  const lower = folder({ "workspace/a": "old", "home/": "" });
  const sandbox = await open({ lowerDirectories: [lower] });
  writeFileSync(join(sandbox.root, "workspace/b"), "from the worker");
  expect(await sh(sandbox, "cat b >a; cat b >~/c")).toEqual(printed(""));
  expect(readFileSync(join(sandbox.root, "workspace/a"), "utf8")).toBe("from the worker");
  expect(readFileSync(join(sandbox.root, "home/c"), "utf8")).toBe("from the worker");
  expect(readFileSync(join(lower, "workspace/a"), "utf8")).toBe("old");
});

describe("renaming a folder from a lower layer", () => {
  const files = { "workspace/src/a": "a", "workspace/src/locked/deep/b": "b", "workspace/src/empty/": "" };
  const describeTree = (name) => `cd ${name} && find . -printf '%p %y %m %T@ %l\\n' | sort && cat a locked/deep/b`;

  test("keeps content, modes, times, links and open files", async () => {
    const lower = folder({ ...files, "home/": "" });
    symlinkSync("nowhere", join(lower, "workspace/src/link"));
    chmodSync(join(lower, "workspace/src/a"), 0o440);
    for (const name of ["locked/deep", "locked"]) chmodSync(join(lower, "workspace/src", name), 0o555);
    const sandbox = await open({ lowerDirectories: [lower] });
    const before = await sh(sandbox, describeTree("src"));
    expect(await sh(sandbox, `node -e 'fs.renameSync("src", "lib")' && ls -A`)).toEqual(printed("lib\n"));
    expect(await sh(sandbox, describeTree("lib"))).toEqual(before);

    const code = `
import os
log = open("src/log", "w")
os.rename("/projects/app/src/", "lib", dst_dir_fd=os.open(".", os.O_RDONLY))
log.write("still open"); log.close()
print(open("lib/log").read())`;
    expect(await python(await open({ files }), code)).toEqual(printed("still open\n"));
  });

  test("swaps two folders, and gives the kernel's own errors", async () => {
    const code = `
import ctypes, errno, os
for target in ["other", "src/empty/x", "/tmp/x", "missing/x"]:
    try: os.rename("src", target)
    except OSError as error: print(errno.errorcode[error.errno])
print(ctypes.CDLL(None).renameat2(-100, b"src", -100, b"other", 2), os.listdir("src"), sorted(os.listdir()))`;
    const sandbox = await open({ files: { ...files, "workspace/other/c": "c" } });
    expect(await python(sandbox, code)).toEqual(
      printed("ENOTEMPTY\nEINVAL\nEXDEV\nENOENT\n0 ['c'] ['other', 'src']\n"),
    );
  });

  test("loses nothing when it fails midway", async () => {
    // A mount point cannot be moved.
    const sandbox = await open({
      files: { ...files, "workspace/src/locked/mounted/": "" },
      gitPath: "/projects/app/src/locked/mounted",
    });
    const before = await sh(sandbox, `ls -A; ${describeTree("src")}`);
    expect((await python(sandbox, `import os; os.rename("src", "lib")`)).stderr).toMatch(/busy/);
    expect(await sh(sandbox, `ls -A; ${describeTree("src")}`)).toEqual(before);
  });

  test("is not interrupted by signals that arrive during the copy", async () => {
    const many = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`workspace/src/${index}`, "x"]));
    const code = `
import os, signal, threading
signal.signal(signal.SIGUSR1, lambda *_: None)
def pester(target):
    while os.stat("src").st_nlink != 1: pass # An overlay's way of saying that the copy has begun.
    for _ in range(100): signal.pthread_kill(target, signal.SIGUSR1)
threading.excepthook = lambda _: None
threading.Thread(target=pester, args=[threading.get_ident()], daemon=True).start()
os.rename("src", "lib")
print(len(os.listdir("lib")))`;
    expect(await python(await open({ files: many }), code)).toEqual(printed("500\n"));
  });
});

repeatAsOtherUser(import.meta.url);
