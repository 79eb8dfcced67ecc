import type { Browser, BrowserContextOptions } from "playwright-core";
import { launchChromium } from "../../bench/chromium.ts";

/** One Chromium for a test file. Call it at the top level. Each page has a profile of its own, as a new user's would. */
export function useBrowser(args: string[] = []) {
  let browser: Promise<Browser> | undefined;
  afterAll(async () => (await browser)?.close());
  return async (options: BrowserContextOptions = {}) => {
    const profile = await (
      await (browser ??= launchChromium(args))
    ).newContext({
      viewport: { width: 1440, height: 900 },
      ...options,
    });
    profile.setDefaultTimeout(90_000);
    return profile.newPage();
  };
}
