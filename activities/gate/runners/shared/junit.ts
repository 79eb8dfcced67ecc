import { XMLParser, XMLValidator } from "fast-xml-parser";
import { z } from "zod";
import type { TestReport } from "../../../../core/gate/test-results.ts";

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
