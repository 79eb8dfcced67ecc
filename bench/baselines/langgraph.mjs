// Prints the time of one LangGraph step that runs `docker exec` and is checkpointed in Postgres before the next.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { Annotation, END, START, StateGraph } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";

const [databaseUrl, container] = process.argv.slice(2);
const checkpointer = PostgresSaver.fromConnString(databaseUrl, { schema: "langgraph" });
await checkpointer.setup();
const times = [];
const graph = new StateGraph(Annotation.Root({ done: Annotation() }))
  .addNode("command", ({ done }) => {
    execFileSync("docker", ["exec", container, "/bin/busybox", "true"]);
    times.push(performance.now());
    return { done: done + 1 };
  })
  .addEdge(START, "command")
  .addConditionalEdges("command", ({ done }) => (done <= 20 ? "command" : END))
  .compile({ checkpointer });
await graph.invoke({ done: 0 }, { configurable: { thread_id: randomUUID() }, durability: "sync", recursionLimit: 100 });
console.log((times.at(-1) - times[0]) / (times.length - 1));
await checkpointer.end();
