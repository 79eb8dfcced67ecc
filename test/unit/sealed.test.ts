import { join } from "node:path";
import { screenEvent } from "../../client/stack/parts/front/sealed/history.ts";
import { Key } from "../../client/stack/parts/front/sealed/key.ts";
import { api, sealRequest } from "../../client/stack/parts/front/sealed/messages.ts";

const keyNamed = (name: string) => new Key(join(process.env.DROVER_TEST_ROOT, "sealed", name));
const key = keyNamed("own");

/** The name under which a workflow gets the owner's `approve` for `a`, after a stranger has copied it. */
function delivered({ workflowId = "a", signalName = "approve", laterMs = 1000, sealer = key }) {
  const request = api.workflowservice.v1.SignalWorkflowExecutionRequest.fromObject({
    workflowExecution: { workflowId: "a" },
    signalName: "approve",
  });
  sealRequest(sealer, request);
  const signal = { signalName, input: request.input };
  const eventTime = { seconds: Math.floor((Date.now() + laterMs) / 1000) };
  screenEvent(key, { workflowId }, { eventTime, workflowExecutionSignaledEventAttributes: signal });
  return signal.signalName;
}

test("a sealed signal counts only for its run, under its name, at its time and with the home's key", () => {
  expect([delivered({}), delivered({ sealer: keyNamed("own") })]).toEqual(["approve", "approve"]);
  const copies = [{ workflowId: "b" }, { signalName: "cancel" }, { laterMs: 3_600_000 }, { sealer: keyNamed("other") }];
  expect(copies.map(delivered)).toEqual(Array(4).fill("ready"));
});

test("a sealed value that is cut short, or has any byte changed, does not open", () => {
  const sealed = key.seal("here", Buffer.from("a\nb"));
  expect(key.open(sealed)).toMatchObject({ label: "here", content: Buffer.from("a\nb") });
  for (let at = 0; at < sealed.length; at++) {
    expect(key.open(sealed.subarray(0, at))).toBeUndefined();
    expect(key.open(Buffer.from(sealed.map((byte, index) => (index === at ? byte ^ 1 : byte))))).toBeUndefined();
  }
});
