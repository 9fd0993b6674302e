import { expect, test } from "vitest";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.javascript;
const requestFor = (llm, expansions, options = {}) =>
  createScriptRequest("javascript", { llm, expansions, options: { model_retries: 0, ...options } });
const countOf = (nodes, name) => nodes.filter(({ model }) => model === name).length;

async function named(model, script, fields = {}) {
  const { llm, requests } = await startMockModel(script);
  return { requests, llm: { ...llm, model, ...fields } };
}

function climber() {
  let score = 1;
  return () => formatFencedResponse(program(score++));
}
const idler = ({ index }) => formatFencedResponse(program(-index));

test("the model that improves gets most calls", async () => {
  const [good, bad] = [await named("good", climber()), await named("bad", idler)];
  const { nodes } = await service.run(requestFor([bad.llm, good.llm], 60));
  expect(countOf(nodes, "good")).toBe(good.requests.length);
  expect(good.requests.length).toBeGreaterThan(45);
});

test("of two that improve alike, the cheaper gets most calls", async () => {
  const script = climber();
  const dear = await named("dear", script, { price: { input: 50, output: 50 } });
  const cheap = await named("cheap", script, { price: { input: 1, output: 1 } });
  const { nodes, getEvents } = await service.run(requestFor([dear.llm, cheap.llm], 60));
  expect(countOf(nodes, "cheap")).toBeGreaterThan(45);
  expect(getEvents("cost").at(-1).cents).toBeCloseTo(
    (dear.requests.length * 750 + cheap.requests.length * 15) / 10_000,
  );
});

test("weights share the calls while there is no evidence", async () => {
  const [heavy, light] = [await named("heavy", idler, { weight: 4 }), await named("light", idler)];
  const { nodes } = await service.run(requestFor([light.llm, heavy.llm], 100, { c_puct: 0 }));
  expect(countOf(nodes, "heavy")).toSatisfy((count) => count > 68 && count < 92);
});

test("a repair goes to the model that made the attempt", async () => {
  let score = 0;
  const script =
    (name) =>
    ({ prompt }) =>
      formatFencedResponse(program(prompt.includes(`${name} is not defined`) ? ++score : name));
  const [a, b] = [await named("a", script("alpha")), await named("b", script("beta"))];
  const { nodes } = await service.run(requestFor([a.llm, b.llm], 10, { repair_attempts: 1 }));
  expect(nodes.every(({ valid }) => valid)).toBe(true);
  expect([a.requests.length, b.requests.length]).toEqual([2 * countOf(nodes, "a"), 2 * countOf(nodes, "b")]);
  expect(Math.min(a.requests.length, b.requests.length)).toBeGreaterThan(0);
});

test.each([401, 404, 503])(
  "a model that answers %i costs no expansion, and is seldom asked",
  async (status) => {
    const [down, up] = [
      await named("down", () => ({ status }), { weight: 1000 }),
      await named("up", climber()),
    ];
    const { nodes, finished, getEvents } = await service.run(requestFor([down.llm, up.llm], 12));
    expect([finished.status, nodes.filter(({ valid, model }) => valid && model === "up").length]).toEqual([
      "succeeded",
      12,
    ]);
    expect(down.requests.length).toBe(2);
    expect(getEvents("log")).toMatchObject([
      { level: "warn", message: expect.stringMatching(`HTTP ${status}.*temporarily replace down`) },
    ]);
  },
);

test("a model that is back is used again", async () => {
  const script = climber();
  const flaky = await named("flaky", ({ index }) => (index < 1 ? { status: 503 } : script()), {
    weight: 1000,
  });
  const { nodes } = await service.run(requestFor([flaky.llm, (await named("other", script)).llm], 8));
  expect(nodes.map(({ model }) => model)).toEqual([...Array(5).fill("other"), ...Array(3).fill("flaky")]);
});

test.each([403, 503])("the run fails when every model answers %i", async (status) => {
  const models = [await named("a", () => ({ status })), await named("b", () => ({ status }))];
  const { finished, nodes } = await service.run(
    requestFor(
      models.map(({ llm }) => llm),
      50,
    ),
  );
  expect([finished.status, nodes.length]).toEqual(["failed", status === 403 ? 0 : 9]);
});

test("nodes tell models apart without a URL or a token", async () => {
  const { llm } = await startMockModel(idler);
  const { nodes, events } = await service.run(
    requestFor([llm, { ...llm, model: "m" }, { ...llm, model: "m" }], 20),
  );
  expect(new Set(nodes.map(({ model }) => model))).toEqual(new Set(["llm[0]", "m[1]", "m[2]"]));
  expect(JSON.stringify(events)).not.toMatch(/127\.0\.0\.1|model-token/);
});

test("a search runs on Anthropic's API, and says that temperature is not sent", async () => {
  const content = [{ type: "text", text: formatFencedResponse(program(0.5)) }];
  const body = {
    content,
    stop_reason: "end_turn",
    usage: { input_tokens: 3, cache_read_input_tokens: 4, output_tokens: 5 },
  };
  const { llm, requests } = await named("claude", () => ({ body }), { api: "anthropic" });
  const { nodes, getEvents, log } = await service.run(requestFor(llm, 1, { temperature: 1 }));
  expect([nodes[0].score, nodes[0].model, getEvents("cost")[0].tokens]).toEqual([0.5, "claude", 12]);
  expect(requests[0].body.messages[0].content[0]).toMatchObject({
    text: expect.stringContaining(program(0.1)),
    cache_control: {},
  });
  expect(log).toContain("temperature is not sent");
});

const url = "http://127.0.0.1:1/";
test.each([
  [[{ url, price: { input: 1, output: 1 } }, { url }], "options.max_cents needs a price on every llm"],
  [[{ url }, { url: "nowhere" }], "llm[1].url must be an absolute"],
  [[{ url, weight: 0 }], "llm[0].weight is invalid"],
  [Array(33).fill({ url }), "llm has more than 32 entries"],
  [[], "llm is required"],
  ["gpt", "llm must be an endpoint, or a list"],
])("a bad llm is refused: %#", async (llm, words) => {
  expect((await service.postForError("/runs", requestFor(llm, 1, { max_cents: 1 }))).message).toContain(
    words,
  );
});

test("an Anthropic endpoint needs a model's name", async () => {
  const { message } = await service.postForError(
    "/runs",
    requestFor([{ url }, { url, api: "anthropic" }], 1),
  );
  expect(message).toBe('llm[1].model is required when api is "anthropic".');
});
