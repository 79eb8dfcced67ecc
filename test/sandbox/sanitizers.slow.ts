import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { compile, nativeSources, SANITIZERS, useSandboxes } from "../support/sandbox.ts";
import { describeConformance } from "./cases/conformance.ts";

const { folder } = useSandboxes();
let program, reportFile;

beforeAll(async () => {
  reportFile = join(folder(), "reports");
  const hook = ["-rdynamic", `-DREPORTS="${reportFile}"`, "test/support/sanitizer-reports.c"];
  program = await compile(join(folder(), "launcher"), [...SANITIZERS, ...hook, ...nativeSources()]);
});

const reports = () => readFileSync(reportFile).subarray(8).toString().replace(/\0+$/, "");

test.each([
  ["overrun", /AddressSanitizer: heap-buffer-overflow/],
  ["overflow", /runtime error: signed integer overflow/],
])("the report of an %s would be seen", async (mistake, report) => {
  await execa(program, [mistake], { reject: false });
  expect(reports()).toMatch(report);
  rmSync(reportFile);
});

describeConformance(() => ({ program }));

test("AddressSanitizer and UBSan have reported nothing", () => {
  expect(reports()).toBe("");
});
