import { readFileSync } from "node:fs";
import { Hono } from "hono";
import { z } from "zod";
import { DroverError, errorMessage, RefusedError } from "../../core/errors.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import type { Drover } from "../index.ts";
import { ownOriginOnly, TokenAuth } from "./auth.ts";
import { bodyOf, runRoutes } from "./routes.ts";

export interface InspectorOptions {
  origin: string;
  token: string;
  drover(): Promise<Drover>;
  /** Gets the model keys of the shell in which `drover ui` ran. */
  onKeys(keys: Variables): void;
}

const ASSETS = { "main.js": "text/javascript", "style.css": "text/css", "icon.svg": "image/svg+xml" };
const LOCKED = "This request has no valid token. Run `drover ui`, or open the link that `drover status` prints.";

const Visit = z.object({ keys: z.record(z.string(), z.string()) });
const Pass = z.object({ token: z.string().nullish(), ticket: z.string().nullish() });

export function createInspector(options: InspectorOptions): Hono {
  const auth = new TokenAuth(options.token);
  const app = new Hono().use(ownOriginOnly(options.origin));
  const built = (name: string) => readFileSync(new URL(`public/${name}`, import.meta.url), "utf8");

  for (const [name, type] of Object.entries(ASSETS)) {
    const content = built(name);
    app.get(`/assets/${name}`, (context) => context.body(content, 200, { "content-type": `${type}; charset=utf-8` }));
  }
  app.post("/admit", async (context) => {
    const token = auth.redeem(await bodyOf(context, Pass));
    return token ? context.json({ token }) : context.json({ error: LOCKED }, 401);
  });

  app.use("/api/*", async (context, next) => {
    const token = /^Bearer (.+)$/.exec(context.req.header("authorization") ?? "")?.[1];
    return auth.accepts(token) ? next() : context.json({ error: LOCKED }, 401);
  });
  app.post("/api/visits", async (context) => {
    options.onKeys((await bodyOf(context, Visit)).keys);
    return context.json({ ticket: auth.issueTicket() });
  });
  app.route("/api", runRoutes(options));
  app.all("/api/*", (context) => context.json({ error: "The inspector has no such route." }, 404));

  // The page holds no data. Even as a refusal it runs, and goes on if this browser was let in before.
  const page = built("index.html");
  app.get("*", (context) => {
    const { token, ticket } = context.req.query();
    return context.html(page, auth.accepts(token) || auth.hasTicket(ticket) ? 200 : 401);
  });

  return app.onError((error, context) => {
    if (error instanceof DroverError)
      return context.json({ error: error.message }, error instanceof RefusedError ? 409 : 400);
    console.error(error);
    return context.json({ error: `${errorMessage(error)} See \`drover status\`.` }, 500);
  });
}
