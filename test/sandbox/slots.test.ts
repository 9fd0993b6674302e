import { setImmediate } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { SlotScheduler, Tenant } from "../../src/sandbox/slots.js";

const { signal } = new AbortController();

test("a run with one job doesn't wait behind another's backlog", async () => {
  const slots = new SlotScheduler(2);
  const order = [];
  const job = async (tenant, name) => {
    const release = await slots.acquire(tenant, false, signal);
    order.push(name);
    await setImmediate();
    release();
  };
  const [big, small] = [new Tenant(), new Tenant()];
  await Promise.all([...Array.from({ length: 8 }, () => job(big, "big")), job(small, "small")]);
  expect(order.indexOf("small")).toBe(2);
});

test("slots are never oversubscribed, an exclusive job runs alone, and an abort blocks no other", async () => {
  const jobs = fc.array(
    fc.record({ tenant: fc.nat(3), exclusive: fc.boolean(), aborts: fc.boolean(), ticks: fc.nat(3) }),
  );
  const property = fc.property(fc.integer({ min: 1, max: 4 }), jobs, async (size, plan) => {
    const slots = new SlotScheduler(size);
    const tenants = Array.from({ length: 4 }, () => new Tenant());
    const running = new Set();
    const ran = await Promise.all(
      plan.map(async (job) => {
        const controller = new AbortController();
        const slot = slots
          .acquire(tenants[job.tenant], job.exclusive, controller.signal)
          .catch(() => undefined);
        if (job.aborts) controller.abort();
        const release = await slot;
        if (!release) return false;
        running.add(job);
        expect(running.size).toBeLessThanOrEqual([...running].some(({ exclusive }) => exclusive) ? 1 : size);
        for (let tick = 0; tick < job.ticks; tick++) await setImmediate();
        running.delete(job);
        release();
        return true;
      }),
    );
    expect(plan.filter(({ aborts }, index) => !aborts && !ran[index])).toEqual([]);
  });
  await fc.assert(property, { seed: 3 });
});
