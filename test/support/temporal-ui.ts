import type { Page } from "playwright-core";

/** Sends a signal as a person does, from a workflow's page in Temporal's UI. */
export async function signalFromUi(page: Page, url: string, name: string): Promise<void> {
  await page.goto(url);
  await page.getByRole("button", { name: "More Actions" }).click();
  await page.getByRole("menuitem", { name: "Send a Signal" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByRole("button", { name: "Select a signal" }).click();
  await page.getByRole("option", { name, exact: true }).click();
  await dialog.getByRole("button", { name: "Submit" }).click();
}
