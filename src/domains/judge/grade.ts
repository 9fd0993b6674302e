export interface GradeScale {
  min: number;
  max: number;
}

/** A number in a response, with the text before and after it. */
interface NumberMatch {
  fraction: number;
  /** Whether it is written as a fraction of the scale's maximum, as in "7/10". */
  isOutOfMax: boolean;
  before: string;
  after: string;
}

/** The limit on a response, excluding thinking. */
const MAX_RESPONSE_CHARS = 20_000;

const NUMBER = String.raw`-?(?:\d{1,9}(?:\.\d{1,20}|,\d)?|\.\d{1,20})`;
const NUMBER_START = String.raw`(?<![\w.]|\d,|\w-)`;
const NUMBER_END = String.raw`(?!\w|[.,]\d)`;
const OUT_OF = "out of (?:a (?:possible|maximum of) )?";
const NUMBER_MATCH = new RegExp(
  `${NUMBER_START}(${NUMBER})(?:(?: points?)?(?: ?/ ?| \\(?${OUT_OF})(${NUMBER})| ?(%))?${NUMBER_END}`,
  "g",
);
const RANGE = new RegExp(
  `(scale(?: of| from|:)? \\(?)?${NUMBER_START}(${NUMBER})(?: ?- ?|[ -]to[ -]| and )(${NUMBER})${NUMBER_END}(\\)? scale)?`,
  "g",
);
const STANDALONE_MAX = new RegExp(
  `(?:(?<!\\d(?: points?)? \\(?)${OUT_OF}|\\bscale (?:(?:up )?to|of) )(${NUMBER})${NUMBER_END}`,
  "g",
);

const GRADE_NOUN = "(?:score|grade|rating|answer|verdict)";
const LABEL_SUFFIX = "(?: is| of)?[ :=()\\n>-]*(?:an? )?$";
const FINAL_LABEL = new RegExp(`\\b(?:(?:final|overall|total) ${GRADE_NOUN}|overall|total)${LABEL_SUFFIX}`);
const LABEL = new RegExp(`(?:^|[\\n.!,{<] ?|\\b(?:my|the|a) )${GRADE_NOUN}${LABEL_SUFFIX}`);
const FIRST_PERSON_GRADE =
  /\bi(?:'d|'ll| would| will)? (?:give|rate|score|grade|award)(?: it| this| th\w+ \w+)?(?: an?)? $/;
/** "7 or 8", "7-8" and "7+" are ambiguous. */
const AMBIGUOUS_SUFFIX = /^(?:\+| ?(?:-|to|or|and|,|\/) ?(?:maybe |perhaps )?(?:an? )?\d)/;
/** A number with no label is a grade only at the start of a clause or after these words, not in "Fails rule 2". */
const GRADE_CONTEXT =
  /(?:^|[\n.,:;!=>("-]|\b(?:an?|solid|earns|gets|deserves|merits|scores|rates|rated|so|it's|(?:it|this) is)) ?$/;
/** A clause that denies the grade, or makes it conditional. */
const NEGATED_CLAUSE =
  /(?:n['’]t|\b(?:not|cannot|never|hardly|almost|nearly|far from|short of|below|above|could))\b[^\n.,:;!]{0,30}$/;
/** In "3 errors" the number counts something. */
const COUNT_SUFFIX = /^(?:-| (?!points?\b|because\b|overall\b|on\b|for\b|as\b|since\b))[a-z]/;

/** The grade in `response`, normalized to [0, 1]. Returns undefined if it is out of range or ambiguous. */
export function parseGrade(response: string, requestedScale: GradeScale): number | undefined {
  const { text, scales } = extractScales(normalizeResponse(response), requestedScale);
  const [scale = requestedScale] = scales;
  if (scales.some(({ min, max }) => min !== scale.min || max !== scale.max)) return undefined;
  const allMatches = findNumberMatches(text, scale);
  const grades = allMatches.filter(mayBeGrade);
  // The most explicit category with any match is used, and all of its matches must agree.
  const selected = [
    grades.filter(({ before }) => FINAL_LABEL.test(before)),
    grades.filter(
      (item) => LABEL.test(item.before) || FIRST_PERSON_GRADE.test(item.before) || isOnOwnLine(item),
    ),
    grades.filter(({ isOutOfMax }) => isOutOfMax),
    allMatches.length === 1 ? grades.filter(({ before }) => GRADE_CONTEXT.test(before)) : [],
  ].find((kind) => kind.length > 0);
  if (
    !selected ||
    selected.some(({ fraction }) => fraction !== selected[0]!.fraction) ||
    selected.some(isAmbiguous)
  )
    return undefined;
  if (hasConflictingGrade(selected, allMatches)) return undefined;
  const { fraction } = selected[0]!;
  return fraction >= 0 && fraction <= 1 ? Math.abs(fraction) : undefined;
}

function mayBeGrade({ after, isOutOfMax }: NumberMatch): boolean {
  return isOutOfMax || !COUNT_SUFFIX.test(after);
}

/** An unlabeled grade conflicts with any different grade; "I give it 7" only with a later one. */
function hasConflictingGrade(selected: NumberMatch[], allMatches: NumberMatch[]): boolean {
  if (selected.some((item) => FINAL_LABEL.test(item.before) || LABEL.test(item.before) || isOnOwnLine(item)))
    return false;
  const last = selected.at(-1)!;
  return allMatches
    .slice(FIRST_PERSON_GRADE.test(last.before) ? allMatches.indexOf(last) : 0)
    .some((other) => {
      const { fraction, before, after } = other;
      const isListMarker = /(?:^|\n)$/.test(before) && /^[.)] /.test(after);
      const isGrade = mayBeGrade(other) || (/\ban? $/.test(before) && after[0] === " ");
      return isGrade && !isListMarker && fraction >= 0 && fraction <= 1 && fraction !== last.fraction;
    });
}

/** Removes thinking, markup and quotations, which may repeat a grade that the candidate requested. */
function normalizeResponse(response: string): string {
  const answer = response.split(/<\/think(?:ing)?>/i).at(-1)!;
  if (answer.length > MAX_RESPONSE_CHARS || /<think(?:ing)?>/i.test(answer)) return "";
  return answer
    .normalize("NFKC")
    .toLowerCase()
    .replace(/["“]([^"“”\n]*)["”]/g, (_, quoted) => (/\d/.test(quoted) && /[a-z]/.test(quoted) ? "" : quoted))
    .replace(/\\boxed\{([^{}]*)\}/g, "$1")
    .replace(/[*`#$[\]]/g, "")
    .replace(/[−–]/g, "-")
    .replace(/(?:[^\S\n]|_)+/g, " ")
    .replace(/ ?\n\s*/g, "\n")
    .trim();
}

/** Removes phrases such as "on a scale of 0 to 10", whose numbers are not grades. */
function extractScales(response: string, requestedScale: GradeScale): { text: string; scales: GradeScale[] } {
  const scales: GradeScale[] = [];
  const text = response
    .replace(RANGE, (match, prefix, from, to, suffix) => {
      const [min, max] = [toNumber(from), toNumber(to)];
      if (!prefix && !suffix && (min !== requestedScale.min || max !== requestedScale.max)) return match;
      scales.push({ min, max });
      return "";
    })
    .replace(STANDALONE_MAX, (_, maxText) => {
      scales.push(resolveScale(toNumber(maxText), requestedScale));
      return "";
    });
  return { text, scales };
}

function findNumberMatches(text: string, scale: GradeScale): NumberMatch[] {
  return Array.from(text.matchAll(NUMBER_MATCH), ({ 0: match, 1: grade, 2: maxText, 3: percent, index }) => {
    const { min, max } = maxText || percent ? resolveScale(toNumber(maxText ?? "100"), scale) : scale;
    return {
      fraction: max > min ? (toNumber(grade!) - min) / (max - min) : Number.NaN,
      isOutOfMax: maxText !== undefined && max === scale.max,
      before: text.slice(Math.max(0, index - 40), index),
      after: text.slice(index + match.length, index + match.length + 20),
    };
  });
}

/** "3/5" is three fifths, unless 5 is `scale.max`. */
function resolveScale(max: number, scale: GradeScale): GradeScale {
  return max === scale.max ? scale : { min: 0, max };
}

/** On a line of its own, and not as the value of a heading above it, such as "Clarity:". */
function isOnOwnLine({ before, after }: NumberMatch): boolean {
  return /(?:^|[^:]\n)$/.test(before) && /^\.?(?:\n|$)/.test(after);
}

function isAmbiguous({ before, after }: NumberMatch): boolean {
  return (
    AMBIGUOUS_SUFFIX.test(after) ||
    NEGATED_CLAUSE.test(before) ||
    /(?:\d ?(?:-|to|or|and)(?: an?)?|\bthan|at (?:least|most)) ?$/.test(before)
  );
}

function toNumber(text: string): number {
  return Number(text.replace(",", "."));
}
