import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createGenerationProgram, createTargetFixture, HOUR_MS } from "./support.js";

test("an incident in the canary period rolls back one generation, and records the reason", async () => {
  const { report, readCurrent, targets } = await createTargetFixture(2);
  expect(await report(2, { incident: "Wrong totals" })).toMatchObject({ current: 1, rolledBack: true });
  expect(readCurrent()).toBe(createGenerationProgram(1));
  expect((await targets.describe("t")).generations[2]).toMatchObject({
    status: "rolled_back",
    rolledBack: { reason: "Incident: Wrong totals", automatic: true },
  });
});

test("late, repeated and concurrent incidents do not roll back the previous generation", async () => {
  const { report, targets } = await createTargetFixture(2);
  const results = await Promise.all([1, 2, 3].map(() => report(2, { incident: "Again" })));
  expect(results.map(({ rolledBack }) => rolledBack).sort()).toEqual([false, false, true]);
  expect(await report(2, { failures: 9 })).toMatchObject({ current: 1, rolledBack: false });
  expect((await targets.describe("t")).generations[2]).toMatchObject({ incidents: 3, failures: 9 });
});

test("the failure rate's denominator is at least probation.uses", async () => {
  const { report, targets } = await createTargetFixture(1);
  expect((await report(1, { failures: 1 })).rolledBack).toBe(false);
  expect((await report(1, { uses: 9, failures: 1 })).rolledBack).toBe(false);
  expect((await report(1, { failures: 1 })).rolledBack).toBe(true);
  expect((await targets.describe("t")).history.at(-1).message).toContain(
    "3 of 11 uses failed, and the limit is 20%",
  );
});

test("the canary period requires both hours and uses, and later reports are only recorded", async () => {
  const { report, clock, promote } = await createTargetFixture(1);
  clock.now += 24 * HOUR_MS - 1;
  expect((await report(1, { uses: 5 })).onProbation).toBe(true);
  clock.now += 1;
  expect(await report(1, { incident: "Late" })).toEqual({
    current: 1,
    onProbation: false,
    rolledBack: false,
  });

  await promote({ hours: 1, uses: 2 });
  clock.now += 100 * HOUR_MS;
  expect((await report(2, { uses: 1 })).onProbation).toBe(true);
  expect((await report(2, { uses: 1 })).onProbation).toBe(false);
});

test("only time as the current generation counts toward the canary period", async () => {
  const { targets, clock, promote } = await createTargetFixture(1);
  clock.now += 10 * HOUR_MS;
  await promote();
  clock.now += 100 * HOUR_MS;
  const { generations } = await targets.rollback("t", {});
  expect(Date.parse(generations[1].probationEndsAt)).toBe(clock.now + 14 * HOUR_MS);
});

test("a rollback skips generations that were rolled back, and stops at the original", async () => {
  const { targets, promote, report } = await createTargetFixture(2);
  await targets.rollback("t", {});
  await promote();
  await targets.setPaused("t", true, {});
  expect((await report(3, { incident: "No" })).current).toBe(1);
  expect((await targets.rollback("t", { to_generation: 0 })).rollbackTo).toBeUndefined();
  await expect(targets.rollback("t", {})).rejects.toThrow("nothing to roll back to");
  expect((await report(0, { incident: "No" })).rolledBack).toBe(false);
  expect(await targets.rollback("t", { to_generation: 2 })).toMatchObject({ current: 2, rollbackTo: 0 });
});

test("an invalid report or rollback is rejected, and records no entry", async () => {
  const { targets, report } = await createTargetFixture(1);
  await expect(report(2, { uses: 1 })).rejects.toThrow("generation must be from 0 to 1");
  await expect(report(1, { uses: 1, failures: 2 })).rejects.toThrow("failures is 2, but uses is 1");
  await expect(report(1, {})).rejects.toThrow("must have uses, failures or an incident");
  await expect(targets.rollback("t", { to_generation: 7 })).rejects.toThrow("has no generation 7");
  await expect(targets.rollback("t", { to_generation: 1 })).rejects.toThrow("at generation 1 already");
  await expect(targets.rollback("t", { from_generation: 2 })).rejects.toThrow("at generation 1, not 2");
  expect((await targets.describe("t")).head.entries).toBe(2);
});

test("after any sequence of operations, current is the top of the rollback stack and verify passes", async () => {
  const steps = fc.array(fc.constantFrom("promote", "rollback", "incident", "use"), { maxLength: 10 });
  const property = fc.property(steps, async (sequence) => {
    const { targets, promote, report, readCurrent } = await createTargetFixture(0);
    const stack = [0];
    let generationCount = 0;
    for (const step of sequence) {
      if (step === "promote") await promote().then(() => stack.push(++generationCount));
      else if (step === "use") await report(stack.at(-1), { uses: 1 });
      else if (stack.length === 1) continue;
      else if (step === "incident") await report(stack.pop(), { incident: "é\n\u2028" });
      else await targets.rollback("t", { from_generation: stack.pop() });
      expect(readCurrent()).toBe(createGenerationProgram(stack.at(-1)));
    }
    expect((await targets.verify("t")).problems).toEqual([]);
  });
  await fc.assert(property, { seed: 9, numRuns: 12 });
});
