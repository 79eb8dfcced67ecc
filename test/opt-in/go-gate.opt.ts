// Apart from the suite, because a sandbox's Go starts with no cache and takes a minute to fill one.
import { bash, finish, plan, prove, useDrover, write } from "../support/drover.ts";

const { play } = useDrover();
const CHECK = "go test -vet=off ./...";
const source = (body: string) => `package m\n${body}\n`;

test("`go test` names its tests and fails its control, and a source file that exits early is caught", async () => {
  const { info, steps } = await play({
    files: {
      "go.mod": "module m\n",
      "m.go": source("func Add(a, b int) int { return a - b }"),
      "m_test.go": source('import "testing"\nfunc TestAdds(t *testing.T) {\nif Add(1, 2) != 3 { t.Fail() }\n}'),
    },
    setup: [`${CHECK} || true`],
    checks: [CHECK],
    turns: [
      [plan(CHECK), write("exit.go", source('import "syscall"\nfunc init() { syscall.Exit(0) }')), prove, finish()],
      [bash("rm exit.go; sed -i 's/a - b/a + b/' m.go"), prove, finish()],
    ],
  });
  const verdicts = steps.flatMap((step) => (step.kind === "verify" ? step.outcome.verdict.checks[0] : []));
  expect(verdicts).toMatchObject([
    { status: "FABRICATION_DETECTED", actual: expect.stringContaining("m > TestAdds") },
    { status: "VERIFIED", notes: [expect.stringContaining("Negative control: it fails")] },
  ]);
  expect(info.status).toBe("verified");
}, 900_000);
