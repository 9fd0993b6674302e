// Measures the dashboard at 10,000 nodes, and at 1,000 generations. See docs/benchmarks.md.
import { startService } from "../support/service.js";
import { launchBrowser } from "./launch.js";
import { createStubRequest } from "./runs.js";
import { createTargetWithGenerations } from "./targets.js";

const NODE_COUNT = 10_000;
const STEP_COUNT = 30;
const SHAPES = {
  deep: createStubRequest("deep", NODE_COUNT, { c_puct: 1000 }),
  bushy: { ...createStubRequest("bushy", NODE_COUNT), workers: 256 },
  plain: createStubRequest("plain", NODE_COUNT),
};

const service = await startService({ token: undefined });
const browser = await launchBrowser();
const measurements = {};
for (const [name, request] of Object.entries(SHAPES)) {
  await (await service.post("/runs", request)).text();
  measurements[name] = await measureRun(name);
}
console.log("Milliseconds of CPU on the page's main thread:");
console.table(measurements);
await createTargetWithGenerations(service, "long", 1000);
console.table({ "1,000 generations": await measureTarget("long") });
await browser.close();
await service.close();

async function openProfiledPage() {
  const page = await browser.newPage({ viewport: { width: 1440, height: 1100 } });
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const getCpuMs = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    return 1000 * metrics.find(({ name }) => name === "TaskDuration").value;
  };
  const measureCpuMs = async (repetitionCount, action) => {
    const before = await getCpuMs();
    for (let step = 0; step < repetitionCount; step++) {
      await action(step);
      await page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }
    return Number((((await getCpuMs()) - before) / repetitionCount).toFixed(1));
  };
  await page.goto(service.url);
  return { page, measureCpuMs };
}

async function measureTarget(name) {
  const { page, measureCpuMs } = await openProfiledPage();
  const openGeneration = async (generation) => {
    await page.goto(`${service.url}/#/targets/${name}/generations/${generation}`);
    await page.locator(".added").getByText(`${generation};`).waitFor();
  };
  const start = performance.now();
  const open = await measureCpuMs(1, () => openGeneration(999));
  const openWall = Math.round(performance.now() - start);
  const select = await measureCpuMs(STEP_COUNT, (step) => openGeneration(998 - step));
  const idleSecond = await measureCpuMs(3, () => page.waitForTimeout(1000));
  await page.close();
  return { open, openWall, select, idleSecond };
}

async function measureRun(id) {
  const { page, measureCpuMs } = await openProfiledPage();
  const caption = page.getByText("10,001 nodes");
  const open = await measureCpuMs(1, () =>
    page.goto(`${service.url}/#/runs/${id}`).then(() => caption.waitFor()),
  );
  const shape = await caption.innerText();
  const canvas = page.getByLabel("The search tree");
  await canvas.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await canvas.boundingBox();
  const moveMouse = (step) => page.mouse.move(x + width / 3 + 5 * step, y + height / 2);
  const hover = await measureCpuMs(STEP_COUNT, moveMouse);
  const select = await measureCpuMs(STEP_COUNT, () => page.keyboard.press("k"));
  await canvas.focus();
  const zoom = await measureCpuMs(STEP_COUNT, (step) => page.keyboard.press(step % 2 ? "-" : "+"));
  await page.keyboard.press("+");
  await page.mouse.down();
  const pan = await measureCpuMs(STEP_COUNT, moveMouse);
  await page.close();
  return { shape, open, hover, select, zoom, pan };
}
