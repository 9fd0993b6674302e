import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseRequest } from "../../src/contract/parse-request.js";
import { parseJsonBody } from "../../src/http/json-body.js";
import { useService } from "../support/service.js";

const service = useService();
const parseText = (text) => parseJsonBody(Buffer.from(text));
const createList = (length, createItem) => Array.from({ length }, (_item, index) => createItem(index));

test.each([
  ["objects", () => `[${"{},".repeat(5_000_000)}{}]`, "objects, arrays and keys"],
  ["arrays", () => `{"sandbox":[${"[],".repeat(5_000_000)}[]]}`, "objects, arrays and keys"],
  ["keys", () => `{${createList(100_001, (index) => `"${index}k":0`)}}`, "objects, arrays and keys"],
  ["numbers", () => `[${"0,".repeat(7_000_000)}0]`, "500000 values"],
  ["strings after an escaped backslash", () => `["\\\\",${'"",'.repeat(5_000_000)}0]`, "500000 values"],
  ["levels", () => "[".repeat(15_000_000), "nested more than 32"],
])("a body with too many %s is rejected before it is parsed", (_kind, createBody, expectedMessage) => {
  expect(() => parseText(createBody())).toThrow(expectedMessage);
});

test("every route with a JSON body has the limit", async () => {
  const body = `[${"{},".repeat(100_000)}{}]`;
  const { paths } = await service.get("/openapi.json");
  const postPaths = Object.keys(paths).filter((path) => paths[path].post);
  expect(postPaths.length).toBeGreaterThan(5);
  for (const path of [...postPaths, "/unknown"]) {
    const response = await service.post(path.replace(/\{\w+\}/, "a"), undefined, { body });
    expect([path, response.status, (await response.json()).detail.code]).toEqual([path, 413, "too_large"]);
  }
});

test("a request with every list of genes and capsules at its maximum is accepted", () => {
  const createWords = (length) => createList(length, () => "word");
  const genes = createList(1000, (index) => ({
    ...{ type: "Gene", id: `gene-${index}`, category: "repair", signals_match: createWords(100) },
    ...{ strategy: createWords(30), preconditions: createWords(30) },
    ...{ constraints: createWords(30), validation: createWords(30) },
  }));
  const capsules = createList(1000, (index) => ({
    ...{ type: "Capsule", id: `capsule-${index}`, gene: "gene-0" },
    ...{ trigger: createWords(100), genes: createWords(100) },
  }));
  const body = parseText(JSON.stringify({ engine: "stub", options: { genes, capsules } }));
  expect(parseRequest(body, "run").request.options.capsules).toHaveLength(1000);
});

test("punctuation in strings is not counted", () => {
  const statement = '\\"{[,:'.repeat(600_000);
  expect(parseText(JSON.stringify({ statement })).statement).toHaveLength(statement.length);
  fc.assert(
    fc.property(fc.json({ maxDepth: 10, stringUnit: fc.constantFrom(...'\\"[{é') }), (text) => {
      expect(parseText(text)).toEqual(JSON.parse(text));
    }),
    { seed: 1 },
  );
});
