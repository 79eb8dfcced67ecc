import { proxyActivities } from "@temporalio/workflow";

const { nothing } = proxyActivities<{ nothing: () => Promise<void> }>({ startToCloseTimeout: "1 minute" });

/** Returns the milliseconds that one empty activity took, on average. */
export async function emptyActivities(count: number): Promise<number> {
  await nothing();
  const began = Date.now();
  for (let done = 0; done < count; done++) await nothing();
  return (Date.now() - began) / count;
}
