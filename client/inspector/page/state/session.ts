import { printable } from "../../../../core/text.ts";
import { Signal } from "./signal.ts";

const TOKEN_KEY = "drover-token";

export const isLocked = new Signal(false);

/** Takes the token or ticket out of the address. Only one that the server accepts replaces the one that is kept. */
export async function enter(): Promise<void> {
  const url = new URL(location.href);
  const [token, ticket] = [url.searchParams.get("token"), url.searchParams.get("ticket")];
  for (const name of ["token", "ticket"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  if (token !== null || ticket !== null) {
    const response = await fetch("/admit", { method: "POST", body: JSON.stringify({ token, ticket }) });
    if (response.ok) localStorage.setItem(TOKEN_KEY, ((await response.json()) as { token: string }).token);
  }
  isLocked.set(localStorage.getItem(TOKEN_KEY) === null);
  // Another tab has been let in.
  addEventListener("storage", ({ key, newValue }) => key === TOKEN_KEY && isLocked.set(newValue === null));
}

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}` };
  const response = await fetch(`/api${path}`, { ...init, headers }).catch(() => {
    throw new Error("The stack has stopped or restarted. Run `drover ui`.");
  });
  if (response.status === 401) isLocked.set(true);
  if (!response.ok) throw new Error((await readJson<{ error: string }>(response)).error);
  return response;
}

export async function readJson<Value>(response: Response): Promise<Value> {
  return parsePrintable(await response.text()) as Value;
}

/** Every text passes through here, so that none can hide or reorder what is shown, such as a held command. */
export function parsePrintable(json: string): unknown {
  return JSON.parse(json, (_, value: unknown) => {
    if (typeof value === "string") return printable(value);
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([name, item]: [string, unknown]) => [printable(name), item]));
  });
}

export function withQuery(path: string, query: Record<string, string | number | undefined>): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
  return given.length === 0 ? path : `${path}?${new URLSearchParams(given).toString()}`;
}
