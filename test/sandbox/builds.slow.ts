import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { probeSandbox } from "../../activities/sandbox/probe.ts";
import { compile, nativeSources, useSandboxes } from "../support/sandbox.ts";

const { folder } = useSandboxes();

test("the launcher compiles without a warning, fortified and with a stack protector", async () => {
  const { stdout } = await execa("nm", ["-D", await compile(join(folder(), "launcher"), nativeSources())]);
  expect(stdout).toMatch(/__stack_chk_fail/);
  expect(stdout).toMatch(/__snprintf_chk/);
});

async function compileWithMusl() {
  // The kernel's headers, and none of glibc's, which lie beside them.
  const { stdout: machine } = await execa("cc", ["-print-multiarch"]);
  const headers = folder();
  for (const path of ["linux", "asm-generic", `${machine}/asm`]) {
    symlinkSync(join("/usr/include", path), join(headers, path.split("/").at(-1)));
  }
  return compile(join(folder(), "launcher"), ["-idirafter", headers, ...nativeSources()], "musl-gcc");
}

describe("with musl", () => {
  const { scratch } = useSandboxes({ variant: async () => ({ program: await compileWithMusl() }) });

  test.each(["overlay", "directory"])("it compiles, and the guards of %s hold", async (backend) => {
    expect(await probeSandbox({ ...scratch.options, backend })).toMatchObject({ ok: true });
  });
});
