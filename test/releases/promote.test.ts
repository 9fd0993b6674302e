import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { Value } from "@sinclair/typebox/value";
import { expect, test } from "vitest";
import { Target } from "../../src/contract/targets.js";
import { assignCaseIds } from "../../src/domains/splits.js";
import { createCriterion, createScorecard, createScriptScorecard, createSplit } from "../support/requests.js";
import { useService } from "../support/service.js";
import { createCaseProgram, createReleaseFixture, SPLIT } from "./support.js";

const service = useService();
const { search, promote, post, readCurrent } = createReleaseFixture(service);
const [GATE, HELD_OUT] = [assignCaseIds(SPLIT).gate.ids, assignCaseIds(SPLIT).test.ids];
const selectByCase = (ids, then, otherwise) => `[${ids}].includes(id) ? ${then} : ${otherwise}`;
const seedFromTarget = (name) => ({ baseline_code: undefined, baseline_target: name });
const getTargetsRoot = () => join(service.settings.dataDir, "evolve-targets");

test("a service stores nothing for targets until a promotion is decided", async () => {
  expect(await service.get("/targets")).toEqual({ targets: [] });
  for (const action of ["rollback", "pause"]) expect((await post("none", action)).status).toBe(404);
  expect((await post("none", "reports", { generation: 0, uses: 1 })).status).toBe(404);
  expect((await service.get("/targets/none/verify")).detail.code).toBe("not_found");
  expect((await promote("none", "no-such-run")).status).toBe(404);
  expect((await promote("..%2Fup", "no-such-run")).status).toBe(400);
  expect(existsSync(getTargetsRoot())).toBe(false);
  const withoutTestSplit = await search(0.5, { scorecard: createScriptScorecard(createSplit(0, 2, 0)) });
  expect(await promote("none", withoutTestSplit)).toMatchObject({
    status: 422,
    message: expect.stringContaining("held_out check"),
  });
  expect(await service.get("/targets")).toMatchObject({ targets: [], rejected: [{ name: "none" }] });
  expect((await service.get("/targets/none/decisions")).decisions).toMatchObject([
    { type: "rejected", message: expect.stringContaining("held_out check") },
  ]);
});

test("a first promotion records the seed as generation 0, and outlives its run", async () => {
  const id = await search(0.5);
  const { outcome, target } = await promote("first", id, { probation: { hours: 1 } });
  expect(outcome).toBe("promoted");
  expect([...Value.Errors(Target, target)]).toEqual([]);
  expect(target.generations).toMatchObject([
    { status: "superseded", origin: { searchId: id, nodeIndex: 0 } },
    {
      status: "probation",
      probation: { hours: 1, uses: 5, maxFailureRate: 0.2 },
      evidence: {
        against: 0,
        heldOutUse: 1,
        heldOut: { candidate: 0.5 },
        verification: { verdict: "improved", heldOut: true, caseCount: 10 },
      },
    },
  ]);
  expect((await service.call("DELETE", `/runs/${id}`)).status).toBe(200);
  expect(await (await service.call("GET", "/targets/first/generations/0/source")).text()).toBe(
    createCaseProgram(0.1),
  );
  expect((await promote("first", await search(0.6, seedFromTarget("first")))).target.current).toBe(2);
  expect(await service.get("/targets/first/verify")).toMatchObject({ ok: true });
  expect((await service.get("/targets")).targets).toMatchObject([
    { name: "first", heldOutUses: 2, rollbackTo: 1 },
  ]);
});

test("current has an ETag, which changes when an incident rolls back", async () => {
  await promote("tagged", await search(0.5));
  const getCurrent = (tag) =>
    service.call("GET", "/targets/tagged/current", undefined, { headers: { "if-none-match": tag } });
  const { headers } = await getCurrent('"other"');
  expect(headers.get("evolve-generation")).toBe("1");
  expect((await getCurrent(`"other", W/${headers.get("etag")}`)).status).toBe(304);
  expect((await post("tagged", "reports", { generation: 1, incident: "Bad" })).rolledBack).toBe(true);
  expect(await (await getCurrent(headers.get("etag"))).text()).toBe(createCaseProgram(0.1));
});

test("an overfitted candidate is rejected and counted, and stores no snapshot", async () => {
  const overfitted = await search(selectByCase(GATE, 1, 0));
  expect((await promote("honest", overfitted)).message).toBe(
    "Rejected by the improvement check. Against generation 0, the verdict is worse: score 0.1 → 0, gain -0.1, 10 pairs on held-out cases.",
  );
  expect((await service.call("GET", "/targets/honest")).status).toBe(404);
  expect(
    readdirSync(join(getTargetsRoot(), "honest"), { recursive: true }).filter((name) => name.includes("/")),
  ).toEqual([]);
  expect((await promote("honest", await search(0.5))).target.heldOutUses).toBe(2);

  await promote("other", overfitted);
  const { target } = await promote("other", await search(0.5, { options: { seed: 1 } }));
  expect(target).toMatchObject({ current: 1, heldOutUses: 1 });
});

test("a rejection gives the failed check and its numbers as data", async () => {
  expect(await promote("data", await search(selectByCase(GATE, 1, 0)))).toMatchObject({
    ...{ status: 422, code: "gate_failed", gate: "improvement" },
    evidence: { against: 0, heldOut: { candidate: 0, current: expect.closeTo(0.1) } },
  });
});

test("a gain that varies between cases waits for approval, and a failure on one case is rejected", async () => {
  const promoteWorseOn = async (count) =>
    promote("varied", await search(selectByCase(HELD_OUT.slice(0, count), 0, 0.9)));
  const failsAlone = await search(`count === 1 && id === ${HELD_OUT[0]} ? null.x : 0.9`);
  expect((await promote("varied", failsAlone)).message).toContain(
    "improvement check. It fails on the held-out shards: TypeError",
  );
  const { outcome, target } = await promoteWorseOn(7);
  expect([outcome, target.current]).toEqual(["held", 0]);
  expect(target.hold).toMatchObject({ needs: [], evidence: { verification: { verdict: "inconclusive" } } });
  expect(target.history.at(-1).message).toContain("needs approval for an inconclusive verdict");
  expect((await post("varied", "approve", { hold: target.hold.id, by: "reviewer" })).current).toBe(1);
  expect((await promoteWorseOn(0)).target).toMatchObject({ current: 2, heldOutUses: 3 });
});

test("a repeated promotion gets the stored verdict, with no new measurement", async () => {
  const overfitted = await search(selectByCase(GATE, 1, 0));
  const uncertain = await search(selectByCase(HELD_OUT.slice(0, 7), 0, 0.9));
  const [rejection, { target }] = [await promote("retry", overfitted), await promote("retry", uncertain)];
  expect(await promote("retry", overfitted)).toEqual(rejection);
  expect((await promote("retry", uncertain)).target).toMatchObject({
    heldOutUses: 2,
    hold: { evidence: target.hold.evidence },
  });
  expect(await service.get("/targets/retry/verify")).toMatchObject({ ok: true });
});

test("a tie waits for approval; a failure on the held-out shards and the current program are rejected", async () => {
  const id = await search(0.5);
  await promote("ties", id);
  expect((await promote("ties", await search("1 / 2"))).target).toMatchObject({
    current: 1,
    hold: { evidence: { verification: { verdict: "inconclusive", gain: { value: 0 } } } },
  });
  expect((await promote("ties", await search(selectByCase(GATE, 1, "null.x")))).message).toContain(
    "It fails on the held-out shards",
  );
  expect((await promote("ties", id)).message).toContain("is generation 1, unchanged");
  expect((await service.get("/targets/ties")).heldOutUses).toBe(3);
});

test("relative scales and limits use the original as baseline, not the run's seed", async () => {
  const cost = createCriterion(
    { kind: "custom_script", split: SPLIT },
    { direction: "minimize", normalize: { kind: "relative_to_baseline" } },
  );
  const constraints = [{ id: "floor", criterionId: "score", op: ">=", value: { relativeToBaseline: 0.25 } }];
  const fields = { scorecard: createScorecard([cost], { constraints }), baseline_code: createCaseProgram(8) };
  await promote("relative", await search(4, fields));
  const searchFromTarget = (value) => search(value, { ...fields, ...seedFromTarget("relative") });
  expect((await promote("relative", await searchFromTarget(1.5))).message).toContain(
    'constraints check. On the held-out shards: Violates the constraint "floor": score is 1.5, and must be >= 2.',
  );
  const { target } = await promote("relative", await searchFromTarget(2));
  expect(target.generations[2].evidence.heldOut).toEqual({ candidate: 0.8, current: expect.closeTo(2 / 3) });
});

test("a run with another fingerprint is rejected by key, and one with other search options is accepted", async () => {
  await promote("terms", await search(0.5));
  const getRejectionMessage = async (fields) => (await promote("terms", await search(0.9, fields))).message;
  expect(await getRejectionMessage({ scorecard: createScriptScorecard(createSplit(0, 3, 9)) })).toContain(
    "differs from that of the target terms in: scorecard.",
  );
  expect(await getRejectionMessage({ options: { seed: 5 } })).toContain("options.seed");
  const islands = await search(0.9, { algorithm: "openevolve", baseline_code: createCaseProgram(0.2) });
  expect((await promote("terms", islands)).target).toMatchObject({ current: 2, heldOutUses: 2 });
});

test("a new capability requires approval, once", async () => {
  const searchWithCall = (score, name) => search(`id < 0 ? ${name}("1") : ${score}`);
  const { outcome, target } = await promote("held", await searchWithCall(0.5, "eval"));
  expect(outcome).toBe("held");
  expect(target).toMatchObject({
    current: 0,
    hold: { needs: ["dynamic_code"], evidence: { findings: [{ line: 2, what: "eval" }] } },
  });
  expect(await readCurrent("held")).toBe(createCaseProgram(0.1));
  expect(await (await service.call("GET", "/targets/held/generations/held/source")).text()).toContain("eval");
  expect((await post("held", "approve", { hold: target.hold.id + 1, by: "ops" })).code).toBe("conflict");
  expect(await post("held", "approve", { hold: target.hold.id, by: "ops" })).toMatchObject({
    ...{ current: 1, held: false, granted: ["dynamic_code"] },
    generations: [{}, { approval: { by: "ops", capabilities: ["dynamic_code"] } }],
  });
  expect((await promote("held", await searchWithCall(0.6, "Function"))).outcome).toBe("promoted");
  const { hold } = (await promote("held", await searchWithCall(0.7, "fetch"))).target;
  expect(hold.needs).toEqual(["network"]);

  await post("held", "rollback");
  expect((await post("held", "approve", { hold: hold.id, by: "ops" })).message).toContain(
    "A pending approval expires",
  );
  expect(await service.get("/targets/held")).toMatchObject({ current: 1, granted: ["dynamic_code"] });
});

test("a pause blocks promotions and approvals until resumed, but not rollbacks", async () => {
  await promote("paused", await search(0.5));
  const { hold } = (await promote("paused", await search("id < 0 ? fetch() : 0.9"))).target;
  const better = await search(0.6);
  expect((await post("paused", "pause", { reason: "Year end" })).paused).toBe(true);
  expect(await promote("paused", better)).toMatchObject({ status: 409, code: "paused" });
  expect((await post("paused", "approve", { hold: hold.id, by: "ops" })).code).toBe("paused");
  expect((await post("paused", "rollback", { to_generation: 0 })).current).toBe(0);
  await post("paused", "resume");
  expect((await promote("paused", better)).target.current).toBe(2);
});

test("an incident as long as a stack trace rolls back, and that program is not promoted again", async () => {
  const id = await search(0.5);
  await promote("again", id);
  const incident = `Traceback${"\n  at frame".repeat(1000)}\nKeyError`;
  expect((await post("again", "reports", { generation: 1, incident })).rolledBack).toBe(true);
  expect(await promote("again", id)).toMatchObject({
    code: "conflict",
    message: expect.stringContaining("generation 1, which was rolled back"),
  });
  const { generations, heldOutUses } = await service.get("/targets/again");
  expect(generations[1].rolledBack.reason).toMatch(/^Incident: Traceback.{1,2000}KeyError$/s);
  expect([heldOutUses, await readCurrent("again")]).toEqual([1, createCaseProgram(0.1)]);
});

test("an original that violates a constraint loses to a valid candidate, unless only on the held-out shards", async () => {
  const constraints = [{ id: "cap", criterionId: "score", op: "<=", value: 0.6 }];
  const createCappedFields = (seed) => ({
    scorecard: { ...createScriptScorecard(SPLIT), constraints },
    baseline_code: createCaseProgram(seed),
  });
  const { target } = await promote("invalid", await search(0.5, createCappedFields(0.9)));
  expect(target.generations[1].evidence).toMatchObject({
    originalViolates: "cap",
    heldOut: { candidate: 0.5, current: expect.closeTo(0.9) },
  });
  const unlucky = await search(0.5, createCappedFields(selectByCase(GATE, 0.1, 0.9)));
  expect((await promote("unlucky", unlucky)).message).toContain("the verdict is worse: score 0.9 → 0.5");
});

test("an invalid request body is rejected", async () => {
  expect((await post("first", "rollback", { to: 0 })).message).toContain("to is not known");
  expect((await post("first", "reports", { incident: "Which?" })).message).toBe("generation is required.");
  expect((await promote("first", "run-1", { probation: { max_failure_rate: 20 } })).status).toBe(400);
});
