// What a column's name suggests about its values. Callers confirm it against the values.

export const COLUMN_TYPES = ["text", "number"] as const;
export type ColumnType = (typeof COLUMN_TYPES)[number];

const ENTITY =
  "patient|subject|participant|respondent|person|individual|user|customer|client|student|employee|speaker|donor";
/** Alone, each of these may also name a category or a count. */
const POSSIBLE_ENTITY =
  "group|member|account|household|family|author|writer|reviewer|player|driver|animal|device|machine|session";
const RECORD =
  "row|line|record|entry|item|obs|observation|sample|case|order|invoice|ticket|serial|ref|reference|s|sl|sr";
const CATEGORY =
  "category|type|class|kind|status|label|level|country|region|state|city|zone|language|colou?r";
const IDENTIFIER = "id|uid|uuid|guid|identifier";
const NUMBER = "no|nr|num|number|#|key|code|index|idx";

const NAME_PATTERNS = {
  /** Someone or something that several rows may describe: patient, user_id, CustomerNo. */
  entity: `(^| )(${ENTITY}|${POSSIBLE_ENTITY}) ?(${IDENTIFIER}|${NUMBER}|name|hash)$|^(id )?(${ENTITY}|id|pid|mrn|e ?mail)$`,
  /** id, order_id, ID_sample, invoice no, and the index columns that pandas and R write. */
  identifier: `(^| )(${IDENTIFIER})$|^id |^(${RECORD}) ?(id|${NUMBER})$|^(${POSSIBLE_ENTITY})$|^unnamed \\d+$`,
  /** An identifier only if its values are distinct: `key` may be a musical key, and `row` a seat row. */
  possibleIdentifier: `^(${NUMBER}|row|rownames?|record|obs|serial|seq|pk|level 0|file ?name)$`,
  /** The identifier of a category, which is a feature. */
  category: `(^| )(${CATEGORY}) id$`,
  /** A point in time, whatever the format of its values. */
  date: "(^| )(date|datetime|timestamp|datum|fecha)( utc| ms| s)?$|^(timestamp|unix ?time) ",
  /** A point in time if its values are in a calendar's range. */
  possibleDate: "(^| )(date|time|ts|dt|epoch|unix|at|created|updated|day|month|period|yyyymm(dd)?)( |$)",
  /** A point in time if the file is sorted by it. Otherwise it may be a duration or a season. */
  timeStep:
    "^(t|time|ts|tick|step|time ?step|period|frame|second|minute|hour|day|week|month|quarter)( (index|idx|id|no|num|number|s|ms|sec))?$",
  year: "^((fiscal|calendar|survey|sale|sales|report|reporting) )?(year|yr|jahr|année|año)$|^(year|yr) sold$",
  /** A date that describes the subject of a row, not when the row was observed. */
  attributeDate: "birth|born|(^| )dob( |$)|built|founded|expir|manufactur",
  timeUnit: "(^| )(time|timestamp|ts|month|week|day|hour|hr|minute|second)( |$)",
  version: "(^| )(version|ver|release|rev|revision|build|firmware|code|section|clause)( |$)",
};
const NAME_REGEXPS = new Map(Object.entries(NAME_PATTERNS).map(([kind, source]) => [kind, RegExp(source)]));

export function hasNameKind(name: string, kind: keyof typeof NAME_PATTERNS): boolean {
  return NAME_REGEXPS.get(kind)!.test(splitWords(name));
}

/** `PatientID`, `patient_id` and `Patient-Id` all become `patient id`. */
export function splitWords(name: string): string {
  return name
    .replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}#]+/gu, " ")
    .trim();
}
