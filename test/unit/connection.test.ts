import dns from "node:dns";
import { jest } from "@jest/globals";
import { Database, isDatabaseUnavailable } from "../../store/database.ts";

test.each(["ENOTFOUND", "EAI_AGAIN"])("%s is an outage for Postgres's name, and for no other", async (code) => {
  const failure = () => Object.assign(new Error(`getaddrinfo ${code}`), { code, syscall: "getaddrinfo" });
  const lookup = jest.spyOn(dns, "lookup").mockImplementation((_, __, done) => setImmediate(() => done(failure())));
  const error = await Database.open("postgres://drover@localhost/drover")
    .catch((thrown) => thrown)
    .finally(() => lookup.mockRestore());
  expect(error).toMatchObject({ code });
  expect([error, failure()].map(isDatabaseUnavailable)).toEqual([true, false]);
});
