/** An SQL condition on a row of `drover.workers`: that worker has reported lately. */
export const PRESENT = "seen_at > now() - interval '10 seconds'";
