import { z } from "zod";

/** A connection that a sandbox asked for. It is recorded before it is made, and completed when it closes. */
export const Connection = z.object({
  host: z.string(),
  port: z.number(),
  /** `tunnel` is a CONNECT, whose content Drover cannot see. `tcp` is a relayed port of the host's loopback. */
  protocol: z.enum(["http", "tunnel", "tcp"]),
  at: z.string(),
  /** It cannot have changed anything: its host is fetch-only, or it was never made. */
  isHarmless: z.boolean(),
  /** Why it was not made, and the grant that would allow it. */
  refusal: z.string().optional(),
  /** The rule of that grant, if there is one. */
  missingRule: z.string().optional(),
  /** Why it could not be made, although it was allowed. */
  failure: z.string().optional(),
  method: z.string().optional(),
  /** Without its query, which often holds a key. */
  path: z.string().optional(),
  status: z.number().optional(),
  bytesSent: z.number().optional(),
  bytesReceived: z.number().optional(),
});
export type Connection = z.infer<typeof Connection>;
