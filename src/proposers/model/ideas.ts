import type { Idea } from "../../contract/plan.js";
import { parseJson, replaceRanges, sanitizeLine } from "../../util/text.js";
import { findFencedBlocks } from "./fences.js";
import { stripThinking } from "./response.js";

type IdeaText = Omit<Idea, "id">;

const [MAX_TITLE_LENGTH, MAX_DESCRIPTION_LENGTH] = [100, 800];
const MAX_RESPONSE_LENGTH = 50_000;
/** The start of an item, as in "1. ", "### Idea 2: " or "**3) ". An indented one is a step within an item. */
const NUMBERED_ITEM = /^(?:#{1,6} )?(?:\*\*)?(?:Idea )?\d{1,2}[.):](?:\*\*)? +/gim;
const BULLET_ITEM = /^[-*•] +/gm;
const TITLE_END = /:\s|\s[—–-]\s|\n|(?<=\.)\s/;

/** Reads the distinct ideas of a planner's response: a numbered or bulleted list, or a JSON array. */
export function parseIdeas({ text, truncated }: { text: string; truncated: boolean }): IdeaText[] {
  const answer = (stripThinking(text) ?? "").slice(-MAX_RESPONSE_LENGTH);
  const items = parseJsonItems(answer) ?? parseListItems(answer).slice(0, truncated ? -1 : undefined);
  const ideas = items.map(splitItem).filter(({ title }) => /\p{L}/u.test(title));
  return [...new Map(ideas.map((idea) => [JSON.stringify(idea), idea])).values()];
}

/** An object's string values are taken in order, the first as the title. */
function parseJsonItems(answer: string): string[] | undefined {
  const value = parseJson(answer.trim().replace(/^```\w*\n|\n```$/g, ""));
  const items: unknown = value?.ideas ?? value;
  if (!Array.isArray(items)) return undefined;
  return items.map((item) =>
    (typeof item === "string" ? [item] : Object.values(item ?? {}))
      .filter((field) => typeof field === "string")
      .join("\n"),
  );
}

function parseListItems(answer: string): string[] {
  // A list in a response with edits describes those edits.
  if (answer.includes("<<<<<<< SEARCH")) return [];
  const prose = replaceRanges(
    answer,
    findFencedBlocks(answer).map(({ start, end }) => ({ start, end, text: "" })),
  );
  return prose.split(prose.match(NUMBERED_ITEM) ? NUMBERED_ITEM : BULLET_ITEM).slice(1);
}

function splitItem(item: string): IdeaText {
  const text = item.replace(/(?<![\w ] ?)\*\*|(?<=\S)\*\*(?![\w(])/g, "").trim();
  const { index = text.length, 0: separator = "" } = TITLE_END.exec(text) ?? {};
  // A title that is cut loses nothing, since the description then has all of the item.
  const description = index > MAX_TITLE_LENGTH ? text : text.slice(index + separator.length);
  return {
    title: sanitizeLine(text.slice(0, index).replace(/[.:]$/, ""), MAX_TITLE_LENGTH),
    description: sanitizeLine(description, MAX_DESCRIPTION_LENGTH),
  };
}
