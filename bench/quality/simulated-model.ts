import { createRandom, type Random } from "../../src/util/random.js";
import type { CompleteChat } from "./meter.js";
import {
  compileObjective,
  formatProgram,
  type ParsedProgram,
  parseProgram,
  type QualityTask,
} from "./tasks.js";

/** Part of the key of cached results. Raise it when the model's behavior or the programs' text changes. */
export const SIMULATION_VERSION = 1;

/** In a recorded run of circle packing, 44% of 570 children scored zero, and 27% improved on their parent. */
const BROKEN_RATIO = 0.44;
const SECOND_CHANGE_RATIO = 0.5;
/** A step's size is log-uniform between these. Under OpenEvolve, 35% of the children then improve. */
const [MIN_STEP, MAX_STEP] = [0.02, 0.4];
const IDEA_COUNT = 3;
const CHARACTERS_PER_TOKEN = 4;

// Every system's prompt is classified by these patterns alone.
const IDEA_REQUEST_PATTERN = /\b(?:Generate|Propose) \d+ (?:\w+ )?ideas\b/;
const NEW_DESIGN_PATTERN = /afresh|from scratch|fundamentally different/i;
const IDEA_PATTERN = /Rebuild it around((?: entry \d+ at [\d.]+,)+)/;

export interface ChildCounts {
  total: number;
  improved: number;
  broken: number;
}

/** A model that changes numbers at random. It reads no score, history or example. It adds its children to `counts`. */
export function createSimulatedModel(task: QualityTask, seed: number, counts: ChildCounts): CompleteChat {
  const computeScore = compileObjective(task);
  let serial = 0;

  const writeResponse = (prompt: string): string => {
    const random = createRandom("simulated model", seed, ++serial);
    if (IDEA_REQUEST_PATTERN.test(prompt)) return formatIdeas(prompt, task.start.length, random);
    const parent = parseCurrentProgram(prompt);
    const values = chooseValues(prompt, parent, random);
    const isBroken = random() < BROKEN_RATIO;
    counts.total++;
    if (isBroken) counts.broken++;
    else if (parent.isBroken || computeScore(values) > computeScore(parent.values)) counts.improved++;
    const child = formatProgram(values, isBroken ? `undefined_${serial}` : undefined);
    const change = requestsEdits(prompt)
      ? `<<<<<<< SEARCH\n${parent.source}\n=======\n${parseProgram(child).source}\n>>>>>>> REPLACE`
      : `\`\`\`python\n${child}\`\`\``;
    return `Return other numbers.\n\n${change}`;
  };

  return async ({ messages }) => {
    const content = writeResponse(messages.at(-1)!.content);
    const prompt_tokens = countTokens(messages.map((message) => message.content).join(""));
    const completion_tokens = countTokens(content);
    return {
      choices: [{ index: 0, message: { role: "assistant", content }, finish_reason: "stop" }],
      usage: { prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens },
    };
  };
}

function countTokens(text: string): number {
  return Math.ceil(text.length / CHARACTERS_PER_TOKEN);
}

/** Applies the first rule that matches: repair, follow an idea, write a new design, or make a small change. */
function chooseValues(prompt: string, { values, isBroken }: ParsedProgram, random: Random): number[] {
  if (isBroken) return values;
  const idea = IDEA_PATTERN.exec(prompt)?.[1];
  if (idea) {
    const entries = idea
      .matchAll(/(\d+) at ([\d.]+)/g)
      .map(([, index, value]) => [+index!, +value!] as const);
    return moveValues(replaceValues(values, new Map(entries)), random);
  }
  if (NEW_DESIGN_PATTERN.test(prompt)) return replaceValues(values, sampleDesign(values.length, random));
  return moveValues(values, random);
}

function replaceValues(values: number[], replacements: Map<number, number>): number[] {
  return values.map((value, index) => replacements.get(index) ?? value);
}

/** Returns uniform values by index, for one entry and for each other one with probability 0.5. */
function sampleDesign(length: number, random: Random): Map<number, number> {
  const requiredIndex = Math.floor(random() * length);
  const indexes = [...Array(length).keys()].filter((index) => index === requiredIndex || random() < 0.5);
  return new Map(indexes.map((index) => [index, random()]));
}

function moveValues(parentValues: number[], random: Random): number[] {
  const values = [...parentValues];
  for (let remaining = random() < SECOND_CHANGE_RATIO ? 2 : 1; remaining > 0; remaining--) {
    const index = Math.floor(random() * values.length);
    const step = MIN_STEP * (MAX_STEP / MIN_STEP) ** random() * (random() < 0.5 ? -1 : 1);
    // Reflected at 0 and 1, so that no step is clipped.
    values[index] = 1 - Math.abs(1 - Math.abs(values[index]! + step));
  }
  return values;
}

/** An idea is a new design in words. Each system gets the same ideas, as JSON if it asks for that, or else as a list. */
function formatIdeas(prompt: string, length: number, random: Random): string {
  const ideas = Array.from({ length: IDEA_COUNT }, () => {
    const entries = [...sampleDesign(length, random)].map(
      ([index, value]) => ` entry ${index} at ${value.toFixed(3)},`,
    );
    const idea = `Design ${Math.floor(random() * 1e5)}`;
    return {
      idea,
      description: `Rebuild it around${entries.join("")} and keep the rest.`,
      approach_type: idea,
    };
  });
  if (prompt.includes("JSON array")) return JSON.stringify(ideas);
  return ideas.map(({ idea, description }, index) => `${index + 1}. ${idea}: ${description}`).join("\n");
}

/** Every system puts it after its last heading such as "Current Program", with other programs before or after it. */
function parseCurrentProgram(prompt: string): ParsedProgram {
  const headings = [...prompt.matchAll(/^#+ Current (?:Program|version)$/gim)];
  return parseProgram(prompt.slice(headings.at(-1)?.index));
}

/** The prompt's last mention of a response format determines the result. */
function requestsEdits(prompt: string): boolean {
  const mentions = prompt.match(/(?<!not )rewrite|edits|SEARCH\/REPLACE/gi);
  return !/rewrite/i.test(mentions?.at(-1) ?? "rewrite");
}
