import { mkdirSync, writeFileSync, writeSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { request } from "undici";
import type { EventRecord } from "../../../src/contract/events.js";
import { launchBrowser } from "../../../test/dashboard/launch.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import { filterEvents, parseEventStream } from "../../search.js";
import { type BenchmarkService, withService } from "../../service.js";
import {
  assertContains,
  type CaseContext,
  type CostComparison,
  getRunDirectory,
  measureBaselineScript,
  measureCost,
  measureEvolve,
  measureMedian,
  type ResourceCost,
  RUN_ID,
  readLines,
} from "../case.js";
import { withPlainServer } from "../plain-server.js";
import { compareResumeWithBaseline } from "../resume.js";
import { measureRun } from "../runners.js";

/** A dry run has the real loop, tree and journal, with no model or sandbox cost. Its scores keep increasing. */
function createStubRequest(expansions: number, compact: boolean): object {
  return {
    search_id: RUN_ID,
    engine: "stub",
    expansions,
    options: { compact_events: compact },
  };
}

export async function* measureDeepTree({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const count = scaleCount(2000);
  const request = createStubRequest(count, true);
  const pairs: Record<string, Pick<CostComparison, "product" | "floor">> = {};
  const dataDir = join(directory, "data");
  const { journalPath, candidateDir } = getRunDirectory(dataDir);
  const withDataService = (use: (service: BenchmarkService) => Promise<void>): Promise<void> =>
    withService(use, { SCIENCE_AGENT_DATA_DIR: dataDir });

  await withDataService(async (service) => {
    const product = await measureRun(service, request);
    const records = parseDeepTreeStream(product.value, count);
    const [writeCost, transferCost] = [
      await measureJournalWrite(journalPath, count, directory),
      await measureEventTransfer(records),
    ];
    pairs.search = { product, floor: { ms: writeCost.ms + transferCost.ms } };

    const replay = await measureMedian(() =>
      measureCost(() => service.get(`/runs/${RUN_ID}/events?compact=true`), service.pid),
    );
    assertCount("replayed characters", replay.value.length, product.value.length);
    const parseCost = await measureCost(() => readLines(journalPath).map((line) => JSON.parse(line)));
    pairs.replay = { product: replay, floor: { ms: parseCost.ms + transferCost.ms } };
    pairs.dashboard = await measureDashboardLoad(service, count, replay.value);
  });

  const show = await measureMedian(() => measureEvolve(dataDir, "show", RUN_ID, "best"));
  assertContains(show.value, "# stub candidate");
  pairs["`evolve show best`"] = {
    product: show,
    floor: await measureMedian(() => measureBaselineScript("read.mjs", journalPath)),
  };
  const report = await measureEvolve(dataDir, "report", "--out", "-");
  assertContains(report.value, '<script id="report"');
  pairs["`evolve report`"] = {
    product: report,
    floor: await measureBaselineScript("read.mjs", journalPath, candidateDir),
  };
  await withDataService(async (service) => {
    pairs.resume = await compareResumeWithBaseline(service, request);
  });
  for (const [name, pair] of Object.entries(pairs))
    yield { work: `A deep tree: ${name}`, size: formatDecimal(count), ...pair };
}

/** Without `compact_events` each selection lists all its ancestors, so the stream grows quadratically with the node count. */
export async function* measureLineages({ scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const count = scaleCount(400);
  const product = await withService((service) => measureRun(service, createStubRequest(count, false)));
  const floor = await measureEventTransfer(parseDeepTreeStream(product.value, count));
  yield { work: "A deep tree: search with whole lineages", size: formatDecimal(count), product, floor };
}

function parseDeepTreeStream(stream: string, count: number): EventRecord[] {
  const records = parseEventStream(stream, "succeeded");
  const nodes = filterEvents(records, "expanded");
  assertCount("expansions", nodes.length, count);
  if (!nodes.some(({ depth }) => depth >= count / 4))
    throw new Error(`expected a node of depth ${count / 4} or more`);
  return records;
}

/** Writes one file per candidate, and makes one write call per record. */
function measureJournalWrite(journalPath: string, count: number, directory: string): Promise<ResourceCost> {
  const records = readLines(journalPath).map((line) => JSON.parse(line));
  const outputDirectory = join(directory, "baseline");
  mkdirSync(outputDirectory);
  return measureCost(async () => {
    const journal = await open(join(outputDirectory, "journal"), "a");
    for (let index = 0; index < count; index++)
      writeFileSync(join(outputDirectory, `${index}`), `# candidate ${index}\n`);
    for (const record of records) writeSync(journal.fd, `${JSON.stringify(record)}\n`);
    await journal.close();
  });
}

function measureEventTransfer(records: EventRecord[]): Promise<ResourceCost> {
  const body = (): string => records.map((record) => JSON.stringify(record)).join("\n");
  return withPlainServer(body, (url) => measureCost(async () => (await request(url)).body.text()));
}

/** Measures the time until the tree is drawn. The floor is a blank page that fetches the same events and parses them. */
async function measureDashboardLoad(
  service: BenchmarkService,
  count: number,
  events: string,
): Promise<Pick<CostComparison, "product" | "floor">> {
  const browser = await launchBrowser();
  try {
    const page = await browser.newPage();
    await page.goto(service.origin);
    await page.locator("input").fill(service.token);
    await page.keyboard.press("Enter");
    const link = page.getByRole("link", { name: RUN_ID, exact: true });
    await link.waitFor();
    const caption = `${formatDecimal(count + 1)} nodes`;
    const product = await measureCost(async () => {
      await page.evaluate(`location.hash = "#/runs/${RUN_ID}"`);
      await page.evaluate(buildWaitForTextScript(caption));
    });
    const floor = await withPlainServer(
      (path) => (path === "/events" ? events : ""),
      async (url) => {
        await page.goto(url);
        const parse =
          'fetch("/events").then((r) => r.text()).then((t) => t.trim().split("\\n").map((l) => JSON.parse(l)).length)';
        return measureCost(() => page.evaluate(parse));
      },
    );
    return { product, floor };
  } finally {
    await browser.close();
  }
}

/** Playwright's own waits back off to half a second. */
function buildWaitForTextScript(text: string): string {
  return `(async () => {
    while (!document.body.textContent.includes("${text}")) await new Promise(requestAnimationFrame);
  })()`;
}
