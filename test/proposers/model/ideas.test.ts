import { expect, it } from "vitest";
import { parseIdeas } from "../../../src/proposers/model/ideas.js";

const EXPECTED = [
  { title: "Use SLSQP", description: "Optimize r ** 2 jointly. Keep a margin." },
  { title: "Hex grid", description: "Start from rows." },
];

it.each([
  "Ideas:\n1. Use SLSQP: Optimize r ** 2 jointly. Keep a margin.\n2. Hex grid: Start from rows.",
  "1. **Use SLSQP**: Optimize r ** 2 jointly.\n   Keep a margin.\n\n2) **Hex grid:** Start from rows.",
  "### Idea 1: Use SLSQP\nOptimize r ** 2 jointly.\n```\n3. x\n```\nKeep a margin.\n### Idea 2: Hex grid\nStart from rows.",
  "**1. Use SLSQP** — Optimize r ** 2 jointly. Keep a margin.\r\n**2. Hex grid.** Start from rows.",
  "<think>1. Wrong: no.</think>\n- Use SLSQP: Optimize r ** 2 jointly. Keep a margin.\n- Hex grid: Start from rows.\n- Hex grid: Start from rows.",
  `\`\`\`json\n${JSON.stringify(EXPECTED)}\n\`\`\``,
  JSON.stringify({ ideas: [...EXPECTED, null, 5] }),
])("reads the ideas of %j", (text) => {
  expect(parseIdeas({ text, truncated: false })).toEqual(EXPECTED);
});

it.each([
  "",
  "No ideas.",
  "<think>1. Unfinished: yes",
  "- Fix\n<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE",
  "[1, 2]",
])("finds no idea in %j", (text) => expect(parseIdeas({ text, truncated: false })).toEqual([]));

it("drops the last idea of a truncated response, and bounds the length of the others", () => {
  const ideas = parseIdeas({ text: `1. ${"long ".repeat(500)}\n2. Cut o`, truncated: true });
  expect(ideas).toHaveLength(1);
  expect(ideas[0].title.length + ideas[0].description.length).toBeLessThanOrEqual(900);
});
