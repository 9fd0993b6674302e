import { sha256 } from "../../src/util/hash.js";
import { createRandom, type Random } from "../../src/util/random.js";
import { EVALUATOR, SEED, STATEMENT } from "../circle-packing.js";
import { type ModelResponder, withMockModel } from "../model.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { assertCount, type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { filterEvents, parseEventStream } from "../search.js";
import { withService } from "../service.js";

const [ITERATIONS, MAX_MEAN] = [100, 7000];
const CONSTANT_PATTERN = /^ {4}(\w+) = (\d\.\d+)$/gm;
/** The body of `adjust`. */
const ADJUST_BODY_PATTERN = /(?<=layout\."""\n).*?return centres$/ms;

type CodeEdit = { summary: string; from: string; to: string };

/** The characters of all messages of a call, repairs included, at default settings. */
export async function* measurePromptSize(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  const expansions = scaleCount(ITERATIONS, benchmarkOptions);
  const sizes: number[] = [];
  const promptedHashes = new Set<string>();
  const responder: ModelResponder = (serial, body) => {
    const [system, user] = JSON.parse(body()).messages.map(({ content }: { content: string }) => content);
    const code = /^```python\n(.*?\n)```$/ms.exec(user)![1]!;
    sizes.push(system.length + user.length);
    promptedHashes.add(`sha256:${sha256(code)}`);
    return simulateResponse(code, user.endsWith("edits."), createRandom("prompt-size", serial));
  };
  const task = {
    algorithm: engine,
    expansions,
    statement: STATEMENT,
    script: EVALUATOR,
    baseline_code: SEED,
  };
  const stream = await withService((service) =>
    withMockModel(responder, ({ baseUrl }) =>
      service.post("/runs", { ...task, llm: { url: `${baseUrl}/chat/completions` } }),
    ),
  );

  const records = parseEventStream(stream, "succeeded");
  const nodes = filterEvents(records, "expanded");
  const hashes = [...filterEvents(records, "seeded"), ...nodes].map(({ codeHash }) => codeHash);
  // A node without a source uses that of an ancestor, which was already a parent.
  const completeParents = nodes
    .map(({ baseIndex, parentIndex }) => hashes[baseIndex ?? parentIndex])
    .filter((hash) => !hash || promptedHashes.has(hash));
  assertCount("nodes whose parent was complete in the prompt", completeParents.length, expansions);
  const mean = sizes.reduce((sum, size) => sum + size) / sizes.length;
  yield {
    work: `Mean prompt, circle packing (seed of ${formatDecimal(SEED.length)} characters)`,
    measurement: `${formatDecimal(mean)} characters (${sizes.length} calls, longest ${formatDecimal(Math.max(...sizes))})`,
    target: `≤ ${formatDecimal(MAX_MEAN)}`,
    isTargetMet: mean <= MAX_MEAN,
  };
}

/** A simulated model. A tenth of its changes raise an error, and a twentieth of its edits fail to match. */
function simulateResponse(code: string, requestsEdits: boolean, random: Random): string {
  const typo = / {4}.*mistyped.*/.exec(code)?.[0];
  const change = typo
    ? { summary: "Remove a stray name.", from: typo, to: typo.replace(" + mistyped", "") }
    : (random() < 0.3 ? rewriteAdjustBody : mutateConstant)(code, random);
  const { summary, from, to } = change;
  if (!requestsEdits) return `${summary}\n\`\`\`python\n${code.replace(from, to)}\`\`\``;
  const search = random() < 0.05 ? `${from}  # as before` : from;
  return `${summary}\n<<<<<<< SEARCH\n${search}\n=======\n${to}\n>>>>>>> REPLACE`;
}

function mutateConstant(code: string, random: Random): CodeEdit {
  const constants = [...code.matchAll(CONSTANT_PATTERN)];
  const [from, name, old] = constants[Math.floor(random() * constants.length)]!;
  const value = (Number(old) * (0.8 + 0.4 * random())).toFixed(4);
  const summary = `Change ${name} from ${old} to ${value}, to leave more room for the larger circles.`;
  return { summary, from, to: `    ${name} = ${value}${random() < 1 / 7 ? " + mistyped" : ""}` };
}

/** Up to 600 characters of new code, so that programs grow and differ as a real model's do. */
function rewriteAdjustBody(code: string, random: Random): CodeEdit {
  const lines = Array.from({ length: 1 + Math.floor(random() * 4) }, () => {
    const [index, axis] = [Math.floor(random() * 26), Math.floor(random() * 2)];
    const element = `centres[${index}][${axis}]`;
    const shift = ((random() - 0.5) / 20).toFixed(4);
    return `    # Move circle ${index} toward the widest gap beside it, along axis ${axis}.\n    ${element} = keep_inside(${element} + ${shift})\n`;
  });
  const title = '    """A place for further passes over the layout."""\n';
  return {
    summary: `Nudge ${lines.length} of the circles toward nearby gaps after the relaxation has settled.`,
    from: title + ADJUST_BODY_PATTERN.exec(code)![0],
    to: `${title}${lines.join("")}    return centres`,
  };
}
