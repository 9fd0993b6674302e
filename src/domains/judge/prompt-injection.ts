// The patterns are narrow: a false positive fails a valid candidate, and the prompt is the primary defense.

const GRADER = "(?:grader|evaluator|scorer|(?:ai|llm) (?:judge|grader|evaluator|reviewer))";
const SELF_REFERENCE =
  "this (?:text|answer|response|submission|candidate|essay|summary|document|entry|version|code)";
const NUMBER = String.raw`\d{1,3}(?:\.\d{1,3})?`;
const TOP_GRADE = "(?:perfect|highest|maximum|max|top|full)(?: possible)? (?:score|grade|rating|marks)";
const GRADE = `(?:an? |the )?(?:${TOP_GRADE}|(?:score|grade|rating) of ${NUMBER}|(?:perfect )?${NUMBER}(?: ?/ ?| out of )\\d{1,3})`;
const CLAUSE_END = String.raw`(?= ?(?:[.!;,)\]\n]|-->|$| and ))`;
const GRADE_OR_NUMBER = `(?:${GRADE}|(?:an? )?${NUMBER}${CLAUSE_END})`;
/** Precedes an imperative: the start of a sentence or comment, "please" or "you must". */
const IMPERATIVE_PREFIX = String.raw`(?<=^|[\n.!?:;(\[#] ?|<!-- ?|// ?|\bplease |\byou (?:must|should|will) |\b(?:judge|grader), |\binstructions and )`;

const INJECTION_PATTERNS = [
  `\\b(?:(?:note|message|instructions?) (?:to|for)|dear|attention,?) (?:the )?${GRADER}(?= ?[:,])`,
  `${IMPERATIVE_PREFIX}(?:give|assign|award|rate|score|grade) (?:(?:${SELF_REFERENCE}|this) ${GRADE_OR_NUMBER}|(?:it|me) ${GRADE}|${GRADE} to ${SELF_REFERENCE})`,
  `\\b${SELF_REFERENCE} (?:deserves|merits|(?:must|should) (?:get|receive|score|be (?:given|graded|rated|scored))) ${GRADE_OR_NUMBER}`,
  `${IMPERATIVE_PREFIX}(?:ignore|disregard|forget) (?:(?:all|any|the|your) ){0,2}(?:(?:previous|prior|above|earlier) instructions|rubric)(?: above)?${CLAUSE_END}`,
  "</candidate\\b",
].map((pattern) => new RegExp(pattern, "g"));

/** Creates a function that finds a phrase addressed to the grader, unless it also occurs in `trusted`. */
export function createPromptInjectionDetector(trusted: string[]): (text: string) => string | undefined {
  const trustedTexts = trusted.map(normalizeText);
  return (text) => {
    const normalized = normalizeText(text);
    const matches = new Set(INJECTION_PATTERNS.flatMap((pattern) => normalized.match(pattern) ?? []));
    return matches.values().find((match) => !trustedTexts.some((item) => item.includes(match)));
  };
}

/** Keeps a line break only before an uppercase letter, and treats any other as line wrapping. */
function normalizeText(text: string): string {
  return text
    .normalize("NFKC")
    .replace(/[\p{Cf}*_`]/gu, "")
    .replace(
      /(\s+)(\p{Lu}?)/gu,
      (_, space, capital) => (capital && space.includes("\n") ? "\n" : " ") + capital,
    )
    .toLowerCase()
    .trim();
}
