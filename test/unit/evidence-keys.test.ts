import { PreparedCheck } from "../../activities/gate/prepared-check.ts";

const check = { type: "command", run: "npm test" };
const task = {
  checks: [check],
  hidden: { "test/a.js": { stored: "1" } },
  tolerate: "failing",
  grants: { network: ["example.com"] },
  services: [{ name: "db", command: "serve" }],
};
const limits = { processes: 1, memory: "1GB", disk: "2GB", output: "3MB" };
const state = { services: [{ name: "web", command: "serve" }], limits };
const context = { position: { run: { spec: { site: {} } } }, draft: { state } };

// With other keys, a run that an earlier release left open would lose what it knows of its start.
test.each([
  ["owner", "5cff5e8a1c2b93b0deeec5887d1067e4f406374a27c29687afaab9303c6e05a6"],
  ["plan", "1e7de1444ae1900b1d2d850e43653dd3dd974cc7f2b3931c8d360640cb189181"],
])("the evidence of the %s's check has the key that stored ledgers use", (source, key) => {
  const conditions = { tree: "t", isStart: true };
  expect(new PreparedCheck(context, task, check, source).key(conditions)).toBe(key);
});
