import * as fc from "fast-check";
import { expect, it } from "vitest";
import { createModel } from "../../src/models/call.js";
import { redactCredentials } from "../../src/models/redact.js";
import { createModelFixture, MESSAGES } from "./setup.js";

const URL_WITHOUT_SECRETS = new URL("http://127.0.0.1/");

it.each([200, 400, 403])(
  "keeps an echoed token, credentials and query out of the error for a %i",
  async (status) => {
    const { config, server } = await createModelFixture(({ headers }) => ({
      status,
      body: {
        error: { message: `${headers.authorization} SECRET-user SECRET@pass ?key=SECRET%2Fq SECRET/q` },
      },
    }));
    const url = `${server.url.replace("//", "//SECRET-user:SECRET%40pass@")}?key=SECRET%2Fq`;
    const model = createModel(config.modelCall, { url, token: "sk-SECRET" });
    const error = await model(MESSAGES, new AbortController().signal).then(JSON.stringify, String);
    expect(error).toContain(server.url);
    expect(error).toContain("Bearer ***");
    expect(error).not.toContain("SECRET");
  },
);

it("leaves no half of a token where a long error is truncated", async () => {
  const token = "Z".repeat(300);
  const { call } = await createModelFixture(() => ({ status: 400, body: `a ${token} ${"b".repeat(500)}` }), {
    endpoint: { token },
  });
  expect(JSON.stringify(await call())).not.toContain("Z");
});

it("redacts a token in optional JSON escapes", () => {
  expect(redactCredentials('{"got":"ab\\/c\\u002Bd\\u003d"}', URL_WITHOUT_SECRETS, "ab/c+d=")).toBe(
    '{"got":"***"}',
  );
});

it("redacts any token, plain or escaped", async () => {
  const tokens = fc.stringMatching(/^[!-~]{4,40}$/);
  const property = fc.property(tokens, (token) => {
    const echo = `${token} ${encodeURIComponent(token)} ${JSON.stringify(token).slice(1, -1)}`;
    expect(redactCredentials(echo, URL_WITHOUT_SECRETS, token)).toBe("*** *** ***");
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
