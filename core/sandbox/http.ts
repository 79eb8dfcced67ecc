import { z } from "zod";
import { fields } from "../parse.ts";

export const HTTP_TIMEOUT = "60s";

const Method = z.enum(["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]);

export const HttpUrl = z
  .string()
  .max(8000)
  .refine(
    (url) => /^https?:\/\//i.test(url) && URL.canParse(url),
    "expected a URL that starts with http:// or https://",
  );

export const LOOPBACK_URL = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?([/?#]|$)/i;

/** What the `http` tool and the `http` check both say of a request. */
export const REQUEST_FIELDS = {
  method: Method.optional(),
  url: HttpUrl,
  headers: z
    .record(z.string(), z.string())
    .refine(
      (headers) =>
        Object.entries(headers).every(
          ([name, value]) => /^[\w!#$%&'*+.^`|~-]+$/.test(name) && /^[\t\x20-\x7e]*$/.test(value),
        ),
      "a header needs a name with no spaces and a value in ASCII, on one line",
    )
    .optional(),
  body: z.union([z.string(), z.record(z.string(), z.unknown()), z.array(z.unknown())]).optional(),
};

export const HttpArguments = fields(REQUEST_FIELDS);
export type HttpArguments = z.infer<typeof HttpArguments>;
