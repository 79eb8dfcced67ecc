import { XMLParser, XMLValidator } from "fast-xml-parser";
import { z } from "zod";
import { TestOutcome, type TestReport } from "../../../core/gate/test-results.ts";
import { parseJson } from "../../../core/json.ts";

const JestFile = z.object({
  name: z.string(),
  status: z.string(),
  assertionResults: z.array(z.object({ ancestorTitles: z.array(z.string()), title: z.string(), status: z.string() })),
});

const Written = z.union([
  /** Jest's JSON, which Vitest writes too. */
  z.object({ testResults: z.array(JestFile) }),
  z.object({ name: z.string(), file: z.string(), outcome: TestOutcome }),
  z.object({ unloaded: z.string() }),
]);

/** What the hooks had runners write down: one JSON document a line. */
export function readWritten(text: string): TestReport[] {
  return text.split("\n").flatMap((line): TestReport[] => {
    const record = Written.safeParse(parseJson(line)).data;
    if (record === undefined) return [];
    if ("testResults" in record) return record.testResults.map(readJestFile);
    return ["unloaded" in record ? { tests: [], unloaded: [record.unloaded] } : { tests: [record], unloaded: [] }];
  });
}

function readJestFile({ name: file, status, assertionResults }: z.infer<typeof JestFile>): TestReport {
  const tests = assertionResults.map((test) => ({
    name: [file, ...test.ancestorTitles, test.title].filter(Boolean).join(" > "),
    outcome: TestOutcome.catch("skipped").parse(test.status),
    file,
  }));
  return { tests, unloaded: status === "failed" && tests.length === 0 ? [file] : [] };
}

const JunitCase = z.object({
  "@_name": z.string(),
  "@_classname": z.string().optional(),
  failure: z.unknown().optional(),
  error: z.unknown().optional(),
  skipped: z.unknown().optional(),
});

const Children = z.array(z.unknown()).default([]);
const JunitSuite = z.object({ testcase: Children, testsuite: Children, testsuites: Children });

/** What Surefire and Gradle call the failure of a class's set-up. No such case is there once it is mended. */
const WHOLE_CLASS = /^(initializationError|executionError|classMethod|)$/;

/** Undefined if the text is not XML. */
export function readJunit(xml: string): TestReport | undefined {
  if (XMLValidator.validate(xml) !== true || xml.includes("<!ENTITY")) return undefined;
  const parser = new XMLParser({ ignoreAttributes: false, isArray: (tag) => /^test(case|suites?)$/.test(tag) });
  const report: TestReport = { tests: [], unloaded: [] };
  for (const test of casesOf(parser.parse(xml))) {
    const failed = test.failure !== undefined || test.error !== undefined;
    const outcome = failed ? "failed" : test.skipped === undefined ? "passed" : "skipped";
    const name = [test["@_classname"], test["@_name"]].filter(Boolean).join(" > ");
    // Runners write a file that failed to load as a case with no class, or with the file for its name.
    const isFile = test["@_classname"] === "" || /^\S+\.[cm]?[jt]sx?$/.test(test["@_name"]);
    if (failed && isFile) report.unloaded.push(test["@_name"]);
    else if (failed && WHOLE_CLASS.test(test["@_name"])) report.unloaded.push(test["@_classname"] ?? name);
    else report.tests.push({ name, outcome });
  }
  return report;
}

function casesOf(element: unknown): z.infer<typeof JunitCase>[] {
  const suite = JunitSuite.safeParse(element).data;
  if (suite === undefined) return [];
  const own = suite.testcase.flatMap((test) => JunitCase.safeParse(test).data ?? []);
  return [...own, ...[...suite.testsuites, ...suite.testsuite].flatMap(casesOf)];
}
