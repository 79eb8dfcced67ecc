import { inspect } from "node:util";
import { errorCode, errorMessage } from "../../core/errors.ts";
import { EffectError } from "../../core/task/authoring.ts";
import { clip } from "../../core/text.ts";
import { type ProgramSource, withOwnPositions } from "../../store/program-source.ts";
import type { Failure } from "./protocol.ts";

const MAX_CAUSES = 5;
/** The worker keeps far less of each end, so a secret that is cut in two here is never seen. */
const MAX_LENGTH = 1024 * 1024;

const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$/;
/** Clients of HTTP and of databases word these in many ways: in an error's name, its code or its message. */
const NO_ANSWER =
  /timed?[ _-]?out|abort|ERR_CANCELED|deadline|ECONNRESET|EPIPE|E(HOST|NET)(UNREACH|DOWN)|UND_ERR_SOCKET|hang up|premature.close|network.?error|(connection|socket)\W?(is |was )?(closed|dropped|ended|error|lost|reset|terminated)|bad gateway|\b(HTTP|status|code|answered|returned)\W{0,3}50[24]\b/i;
/** Slips in the handler, which may come after its action: a missing field, or an answer that is not JSON. */
const SLIPS = ["TypeError", "SyntaxError", "RangeError", "ReferenceError", "ZodError"];
/** Frames of Node's internals and of the code that calls a handler. */
const FOREIGN_FRAME =
  /\n +at .*(node:(internal|async_hooks|events)|\/tool-process\/main\.js|\/task\/authoring\.js|\/store\/program-source\.js).*/g;

/** What a task's code threw, with a stack that points at the owner's files. `hasSent`: a request of its got out. */
export function failureOf(error: unknown, program: ProgramSource | undefined, { hasSent = false } = {}): Failure {
  const chain = causesOf(error);
  const stack = chain.map((each) => (each instanceof Error && each.stack) || inspect(each)).join("\nCaused by: ");
  const isFinal = error instanceof EffectError;
  return {
    message: clip(errorMessage(error), MAX_LENGTH),
    stack: program && withOwnPositions(clip(stack, MAX_LENGTH).replace(FOREIGN_FRAME, ""), program),
    code: errorCode(error),
    isInDoubt: isFinal ? error.reason === "unknown" : leavesDoubt(chain, hasSent),
    isFinal,
  };
}

function causesOf(error: unknown): unknown[] {
  const chain = [error];
  for (let each = error; chain.length <= MAX_CAUSES; chain.push(each)) {
    each = (Object(each) as { cause?: unknown }).cause;
    if (each === undefined) break;
  }
  return chain.flatMap((each) => (each instanceof AggregateError ? [each, ...(each.errors as unknown[])] : [each]));
}

/** An error of the handler's own making says that the action failed. One that befell it does not. */
function leavesDoubt(chain: unknown[], hasSent: boolean): boolean {
  // That may have been a second try, a redirect or a look at the result.
  if (chain.some(isFailureToConnect)) return hasSent;
  return chain.some((error) => {
    const { name, status, statusCode = status, signal } = Object(error) as Record<string, unknown>;
    // A command that was killed, as at its own timeout.
    if (typeof signal === "string") return true;
    const words = [name, errorCode(error), errorMessage(error), "status", statusCode].map(String).join(" ");
    return SLIPS.includes(String(name)) || NO_ANSWER.test(words);
  });
}

function isFailureToConnect(error: unknown): boolean {
  return NEVER_CONNECTED.test(errorCode(error) ?? "") || (Object(error) as { syscall?: unknown }).syscall === "connect";
}
