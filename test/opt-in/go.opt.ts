// `npm run test:go`. Each sandbox has a private home, and so compiles Go's own library first.
import { sh, useSandboxes } from "../support/sandbox.ts";

describe.each([{ backend: "overlay" }, { backend: "directory", landlockAbi: 4 }])("%j", (mode) => {
  const { open } = useSandboxes(mode);

  test("go test", async () => {
    const source = 'package a\nimport "testing"\nfunc TestFolder(t *testing.T) { t.TempDir() }';
    const sandbox = await open({ files: { "workspace/go.mod": "module a\n", "workspace/a_test.go": source } });
    const result = await sh(sandbox, "go test -vet=off", { limits: { processes: 256, memoryBytes: 2 ** 32 } });
    expect(result).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("PASS") });
  }, 600_000);
});
