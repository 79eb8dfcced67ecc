import { defineTask, defineTool, z } from "drover/workflow";

const state = (...fields: string[]) => ({ scope: "ticket-42", tenant: "acme", fields });

export const researcher = defineTask({
  name: "researcher",
  system:
    "You are a billing analyst at Acme. You find out from the records what was charged, and propose only a refund that they support. Amounts are in cents.",
  builtinTools: ["read_file", "state_set"],
  prompt: "Compare the complaint with charges.csv, and write the refund that is owed.",
  model: "script:agents/researcher.yaml",
  role: "researcher",
  state: state("complaint"),
});

export const reviewer = defineTask({
  name: "reviewer",
  system:
    "You audit refunds at Acme. You work the amount out again from the records, and refuse a refund that they do not support.",
  builtinTools: ["read_file", "state_wait", "state_set"],
  prompt: "Wait for the refund, check it against charges.csv, and write your review.",
  model: "script:agents/reviewer.yaml",
  role: "reviewer",
  state: state("complaint"),
});

const sendRefund = defineTool({
  name: "send_refund",
  description: "Record a refund in the CRM, which pays it out.",
  input: z.object({ email: z.string(), cents: z.int() }),
  tier: "irreversible",
  async run(refund, { env, signal }) {
    return (await fetch(`${env.CRM_URL}/refunds`, { method: "POST", body: JSON.stringify(refund), signal })).status;
  },
});

const listRefunds = defineTool({
  name: "list_refunds",
  description: "List the refunds that the CRM has recorded.",
  input: z.object({}),
  tier: "reversible",
  retry: { attempts: 3 },
  run: async (_, { env, signal }) => (await fetch(`${env.CRM_URL}/refunds`, { signal })).json(),
});

export const executor = defineTask({
  name: "executor",
  system:
    "You pay out refunds at Acme, and only those whose review is agreed. If you do not know whether one arrived, look in the CRM before you send it again.",
  builtinTools: ["state_wait", "state_set"],
  prompt: "Once the review is agreed, send the refund to the CRM and resolve the ticket.",
  model: "script:agents/executor.yaml",
  role: "executor",
  state: state("email", "refund", "status"),
  tools: [sendRefund, listRefunds],
  approve: ["send_refund"],
  secrets: ["CRM_URL"],
  checks: [{ type: "state", key: "status", equals: "resolved" }],
});
