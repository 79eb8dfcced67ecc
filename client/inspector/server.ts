import { randomBytes, timingSafeEqual } from "node:crypto";
import { readFileSync } from "node:fs";
import { Hono } from "hono";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { DroverError, errorMessage, RefusedError } from "../../core/errors.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import type { Drover } from "../index.ts";
import { bodyOf, runRoutes } from "./routes.ts";

export interface InspectorOptions {
  token: string;
  drover(): Promise<Drover>;
  /** Gets the model keys of the shell in which `drover ui` ran. */
  onKeys(keys: Variables): void;
}

const TICKET_MS = 120_000;
const ASSETS = { "main.js": "text/javascript", "style.css": "text/css", "icon.svg": "image/svg+xml" };
const LOCKED = "This request has no valid token. Run `drover ui`, or open the link that `drover status` prints.";

const Visit = z.object({ keys: z.record(z.string(), z.string()) });
const Pass = z.object({ token: z.string().nullish(), ticket: z.string().nullish() });

/**
 * The page keeps the token in its origin's storage and sends it in a header. A cookie would not do: browsers send it to
 * every port of a host, and so to a run's own services.
 */
export function createInspector(options: InspectorOptions): Hono {
  const isToken = (given: string) => timingSafeEqual(Buffer.from(sha256(given)), Buffer.from(sha256(options.token)));
  // A ticket stands for the token once. A browser's command line shows its link to every user of the machine.
  const tickets = new LRUCache<string, true>({ max: 100, ttl: TICKET_MS });
  const app = new Hono().use((context, next) => {
    for (const [name, value] of Object.entries(HEADERS)) context.header(name, value);
    return next();
  });
  const built = (name: string) => readFileSync(new URL(`public/${name}`, import.meta.url), "utf8");

  for (const [name, type] of Object.entries(ASSETS)) {
    const content = built(name);
    app.get(`/assets/${name}`, (context) => context.body(content, 200, { "content-type": `${type}; charset=utf-8` }));
  }
  app.post("/admit", async (context) => {
    const { token, ticket } = await bodyOf(context, Pass);
    const isGood = ticket ? tickets.has(ticket) && tickets.delete(ticket) : token && isToken(token);
    return isGood ? context.json({ token: options.token }) : context.json({ error: LOCKED }, 401);
  });

  app.use("/api/*", async (context, next) => {
    const token = /^Bearer (.+)$/.exec(context.req.header("authorization") ?? "")?.[1];
    return token && isToken(token) ? next() : context.json({ error: LOCKED }, 401);
  });
  app.post("/api/visits", async (context) => {
    options.onKeys((await bodyOf(context, Visit)).keys);
    const ticket = randomBytes(24).toString("base64url");
    tickets.set(ticket, true);
    return context.json({ ticket });
  });
  app.route("/api", runRoutes(options));
  app.all("/api/*", (context) => context.json({ error: "The inspector has no such route." }, 404));

  // The page holds no data. Even as a refusal it runs, and goes on if this browser was let in before.
  const page = built("index.html");
  app.get("*", (context) => {
    const { token, ticket } = context.req.query();
    return context.html(page, (token && isToken(token)) || (ticket && tickets.has(ticket)) ? 200 : 401);
  });

  return app.onError((error, context) => {
    if (error instanceof DroverError)
      return context.json({ error: error.message }, error instanceof RefusedError ? 409 : 400);
    console.error(error);
    return context.json({ error: `${errorMessage(error)} See \`drover status\`.` }, 500);
  });
}

/** Nothing is loaded from elsewhere, no markup is made from a string, and no other page may frame or open this one. */
const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};
