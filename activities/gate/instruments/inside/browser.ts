// Runs inside the sandbox, as the argument of `node --eval`: it can import built-in modules and types only.
import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, realpathSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { isAbsolute, join } from "node:path";
import { createInterface } from "node:readline";
import { PassThrough, type Readable, type Writable } from "node:stream";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

export interface BrowserInput {
  url: string;
  selector: string | undefined;
  text: string | undefined;
  waitMs: number;
  pageScript: string;
}

type Message = { id?: number; method?: string; sessionId?: string; result?: unknown; error?: { message: string } };
type Send = <Result>(method: string, params?: object) => Promise<Result>;
type Box = { x: number; y: number; width: number; height: number };

const NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const FLAGS = [
  "--headless",
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  // Its own sandbox needs namespaces, which the one around it withholds.
  "--no-sandbox",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1, EXCLUDE ::1",
  "--hide-scrollbars",
  // Not a port, on which the agent's services could drive it too.
  "--remote-debugging-pipe",
];
const MAX_CANDIDATES = 10;

const input = (await json(process.stdin)) as BrowserInput;
const answer = await look().catch((error: Error) => ({ error: error.message }));
process.stdout.write(JSON.stringify(answer), () => process.exit());

async function look(): Promise<object> {
  const send = await openPage();
  await send("Page.enable");
  await send("Emulation.setDeviceMetricsOverride", { width: 1280, height: 800, deviceScaleFactor: 1, mobile: false });
  const { frameId, errorText } = await send<{ frameId: string; errorText?: string }>("Page.navigate", {
    url: input.url,
  });
  if (errorText) throw new Error(`the page did not load: ${errorText}`);

  const deadline = performance.now() + input.waitMs;
  for (;;) {
    const isLate = performance.now() > deadline;
    const finding = await examine(send, frameId, isLate).catch((error: Error) => {
      // A page that navigates takes the verifier's context with it.
      if (isLate || error instanceof SyntaxError) throw error;
    });
    if (finding === "visible" || isLate) return { finding, png: await capture(send) };
    await setTimeout(100);
  }
}

/** Styles cannot tell whether a thing is covered, clipped or white on white. It is visible if hiding it shows. */
async function examine(send: Send, frameId: string, isLate: boolean): Promise<"visible" | "unpainted" | "absent"> {
  const { executionContextId } = await send<{ executionContextId: number }>("Page.createIsolatedWorld", { frameId });
  async function evaluate<Value>(expression: string): Promise<Value> {
    const { result, exceptionDetails } = await send<{
      result: { value: Value; description?: string };
      exceptionDetails?: object;
    }>("Runtime.evaluate", { expression, contextId: executionContextId, returnByValue: true, awaitPromise: true });
    if (exceptionDetails === undefined) return result.value;
    if (result.description?.includes("not a valid selector")) throw new SyntaxError("the selector is not valid CSS");
    throw new Error(`the page could not be examined: ${result.description}`);
  }
  if (!isLate && (await evaluate<string>("document.readyState")) !== "complete") return "absent";
  const wanted = `${JSON.stringify(input.selector)}, ${JSON.stringify(input.text)}`;
  const count = await evaluate<number>(`${input.pageScript}page.find(${wanted})`);
  for (let index = 0; index < Math.min(count, MAX_CANDIDATES); index++) {
    const box = await evaluate<Box | null>(`page.reveal(${index})`);
    if (box === null) continue;
    const shown = await capture(send, box);
    await evaluate(`page.hide(${index})`);
    const hidden = await capture(send, box);
    await evaluate("page.restore()");
    if (shown !== hidden) return "visible";
  }
  return count > 0 ? "unpainted" : "absent";
}

async function capture(send: Send, box?: Box): Promise<string> {
  return (await send<{ data: string }>("Page.captureScreenshot", { clip: box && { ...box, scale: 1 } })).data;
}

async function openPage(): Promise<Send> {
  const call = launch();
  const { targetId } = (await call("Target.createTarget", { url: "about:blank" })) as { targetId: string };
  const { sessionId } = (await call("Target.attachToTarget", { targetId, flatten: true })) as { sessionId: string };
  return <Result>(method: string, params = {}) => call(method, params, sessionId) as Promise<Result>;
}

/** Starts Chromium, and gives the way to call its DevTools protocol: JSON messages that each end in a NUL. */
function launch(): (method: string, params: object, sessionId?: string) => Promise<unknown> {
  const folders = (process.env.PATH ?? "").split(":").filter(isOwners);
  const program = NAMES.flatMap((name) => folders.map((folder) => join(folder, name))).find(isOwners);
  if (program === undefined)
    throw new Error("no Chromium is on PATH: the owner must install it (apt install chromium)");
  const home = mkdtempSync(join(tmpdir(), "browser-"));
  const child = spawn(program, [...FLAGS, `--user-data-dir=${home}`], {
    cwd: home,
    env: { PATH: folders.join(":"), HOME: home, TMPDIR: tmpdir(), LANG: "C.UTF-8" },
    stdio: ["ignore", "ignore", "pipe", "pipe", "pipe"],
  });
  const [, , log, requests, replies] = child.stdio as [null, null, Readable, Writable, Readable];
  let lastWords = "";
  log.on("data", (chunk: Buffer) => (lastWords = (lastWords + chunk.toString()).slice(-400)));
  for (const pipe of [requests, replies]) pipe.on("error", () => {});
  const ended = new Promise<Message>((resolve) => {
    const end = () => resolve({ error: { message: `Chromium ended early: ${lastWords}` } });
    child.on("error", end).on("exit", end);
  });

  const waiting = new Map<number | undefined, (message: Message) => void>();
  const lines = new PassThrough();
  replies.setEncoding("utf8").on("data", (text: string) => lines.write(text.replaceAll("\0", "\n")));
  createInterface(lines).on("line", (line) => {
    const message = JSON.parse(line) as Message;
    waiting.get(message.id)?.(message);
    // An open dialog stops the page, and with it every call.
    if (message.method === "Page.javascriptDialogOpening") {
      call("Page.handleJavaScriptDialog", { accept: false }, message.sessionId).catch(() => {});
    }
  });
  async function call(method: string, params: object, sessionId?: string): Promise<unknown> {
    const id = waiting.size + 1;
    const reply = new Promise<Message>((resolve) => waiting.set(id, resolve));
    requests.write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const { result, error } = await Promise.race([reply, ended]);
    if (error) throw new Error(error.message);
    return result;
  }
  return call;
}

/** Whether a path exists, and neither lies in nor leads to a place where the agent can write. */
function isOwners(path: string): boolean {
  if (!isAbsolute(path) || !existsSync(path)) return false;
  const agents = [process.cwd(), homedir(), tmpdir(), "/dev"];
  return ![path, realpathSync(path)].some((each) => agents.some((folder) => `${each}/`.startsWith(`${folder}/`)));
}
