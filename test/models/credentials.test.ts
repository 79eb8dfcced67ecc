import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bash, stepsOf, useDrover } from "../support/drover.ts";
import { API_KEY, startModelServer } from "../support/model-server/index.ts";
import { sharedEnv } from "../support/shared-stack.ts";

const server = await startModelServer([{ calls: [bash("env")] }, { status: 403 }, { text: "Done." }]);
afterAll(() => server.stop());
const { play, start } = useDrover({ ...server.cloudEnv, GATEWAY: "quince-0123" });
const task = { model: "bedrock:eu.anthropic.claude-test-v1:0", turns: [] };

test("a cloud's credentials and a header's variable reach the provider, and nothing else", async () => {
  const { run, info } = await play({ ...task, modelOptions: { headers: { "X-Gateway-Key": "${GATEWAY}" } } });
  expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining("AWS_SECRET_ACCESS_KEY") });
  const brought = JSON.parse(readFileSync(join(sharedEnv.DROVER_HOME, "credentials", run.id), "utf8"));
  expect(Object.keys(brought).filter((name) => !/^AWS_|_proxy$/i.test(name))).toEqual(["GATEWAY"]);

  await run.resume();
  expect([(await run.result()).status, server.rejections]).toEqual(["unchanged", []]);
  expect(server.requests.map(({ headers }) => headers["x-gateway-key"])).toEqual(Array(3).fill("quince-0123"));
  expect(JSON.stringify([await stepsOf(run), await run.info()])).not.toMatch(new RegExp(`${API_KEY}|quince`));
});

test.each([
  [{ Authorization: "Bearer sk-1" }, {}, "would be stored with the task"],
  [{ Authorization: "${UNSET}" }, {}, "needs the variable UNSET"],
  [{ Authorization: "${GATEWAY}" }, { env: ["GATEWAY"] }, "the agent must not see"],
])("the headers %j with the grants %j are refused", async (headers, grants, message) => {
  await expect(start({ ...task, grants, modelOptions: { headers } })).rejects.toThrow(message);
});
