import { failureOf } from "../../activities/tool-process/failure.ts";
import { EffectError } from "../../core/task/authoring.ts";

const coded = (message: string, fields: object) => Object.assign(new Error(message), fields);
const fetchFailed = (code: string) => new TypeError("fetch failed", { cause: coded("", { code }) });

test.each([
  new DOMException("The operation was aborted due to timeout", "TimeoutError"),
  fetchFailed("UND_ERR_SOCKET"),
  fetchFailed("UND_ERR_HEADERS_TIMEOUT"),
  coded("socket hang up", { code: "ECONNRESET" }),
  coded("timeout of 5000ms exceeded", { code: "ECONNABORTED" }),
  new Error("Connection terminated unexpectedly"),
  new Error("Booking failed", { cause: coded("read", { code: "ETIMEDOUT" }) }),
  coded("read EHOSTUNREACH", { code: "EHOSTUNREACH", syscall: "read" }),
  coded("Command failed: deploy", { killed: true, signal: "SIGTERM" }),
  new Error("14 UNAVAILABLE: Connection dropped"),
  new Error("Connection is closed."),
  new Error("Socket closed unexpectedly"),
  new AggregateError([coded("read", { code: "ECONNRESET" })], "All promises were rejected"),
  coded("Upstream", { statusCode: 504 }),
  new Error("HTTP 502"),
  new SyntaxError("Unexpected token '<'"),
  new TypeError("Cannot read properties of undefined (reading 'id')"),
  new EffectError("Ask the bank.", "unknown"),
])("%s leaves the outcome in doubt", (error) => {
  expect(failureOf(error, undefined).isInDoubt).toBe(true);
});

test.each([
  new Error("Seat 504 is taken."),
  coded("Conflict", { status: 409 }),
  fetchFailed("ECONNREFUSED"),
  new TypeError("fetch failed", { cause: coded("", { code: "ENETUNREACH", syscall: "connect" }) }),
  coded("Command failed: book", { killed: false, signal: null }),
  fetchFailed("UND_ERR_CONNECT_TIMEOUT"),
  new EffectError("The offer has timed out.", "failed"),
  "a string",
  undefined,
])("%s is a plain failure", (error) => {
  expect(failureOf(error, undefined).isInDoubt).toBe(false);
});

test("an error that is its own cause is still reported", () => {
  const error = new Error("Round and round.");
  error.cause = error;
  expect(failureOf(error, { source: "", path: "/tasks.ts" }).message).toBe("Round and round.");
});
