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
  ["owner", "df6e61f2b9b5043f3217d00c1cb88bc112a525abc6663205ad8205fe963840f3"],
  ["plan", "873e44893a50cb6ab525ae4c68ab42d8f756d4011b21eea32bdabca13e1ee035"],
])("the evidence of the %s's check has the key that stored ledgers use", (source, key) => {
  const conditions = { tree: "t", controlFiles: [{ path: "a", content: "b" }], isNarrow: true };
  expect(new PreparedCheck(context, task, check, source).key(conditions)).toBe(key);
});
