import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import type { MiddlewareHandler } from "hono";
import { LRUCache } from "lru-cache";

const TICKET_MS = 120_000;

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

/** Another Host is a name that was pointed at this machine, and another Origin is a page that is not ours. */
export function ownOriginOnly(origin: string): MiddlewareHandler {
  const { host, port } = new URL(origin);
  return async (context, next) => {
    for (const [name, value] of Object.entries(HEADERS)) context.header(name, value);
    if (context.req.header("host") === `localhost:${port}` && context.req.method === "GET") {
      const { pathname, search } = new URL(context.req.url);
      return context.redirect(origin + pathname + search, 307);
    }
    if (context.req.header("host") !== host || (context.req.header("origin") ?? origin) !== origin)
      return context.text(`The inspector answers only at ${origin}, and only to its own pages.\n`, 403);
    return next();
  };
}

/**
 * The page keeps the token in its origin's storage and sends it in a header. A cookie would not do: browsers send it to
 * every port of 127.0.0.1, and so to a run's own services.
 */
export class TokenAuth {
  readonly #tickets = new LRUCache<string, true>({ max: 100, ttl: TICKET_MS });

  constructor(private readonly token: string) {}

  accepts(given: string | undefined): boolean {
    const digest = (text: string) => createHash("sha256").update(text).digest();
    return given !== undefined && timingSafeEqual(digest(given), digest(this.token));
  }

  /** Stands for the token once. A browser's command line shows its link to every user of the machine. */
  issueTicket(): string {
    const ticket = randomBytes(24).toString("base64url");
    this.#tickets.set(ticket, true);
    return ticket;
  }

  hasTicket(ticket: string | undefined): boolean {
    return ticket !== undefined && this.#tickets.has(ticket);
  }

  /** Returns the token, if either is good. */
  redeem({ token, ticket }: { token?: string | null; ticket?: string | null }): string | undefined {
    const isGood = ticket ? this.hasTicket(ticket) && this.#tickets.delete(ticket) : this.accepts(token ?? undefined);
    return isGood ? this.token : undefined;
  }
}
