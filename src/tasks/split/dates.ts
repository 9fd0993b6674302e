/** The order of day, month and year in a date of three numbers whose year has two digits or comes last. */
export const DATE_ORDERS = ["dmy", "mdy", "ymd"] as const;
export type DateOrder = (typeof DATE_ORDERS)[number];

const ISO_DATE = /^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?$/;
const TIME_OF_DAY =
  /(?:^|t|,? (?:at )?)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt|[a-z]{1,3}[sd]?t)? ?(?:([-+])(\d\d):?(\d\d)?)?(?= \d{4}$|$)/;
const QUARTER_OR_WEEK = /^(?:fy ?)?(\d{4})[-/ ]?([qwm])(\d\d?)$|^([qw])(\d\d?)[-/ ](?:fy ?)?(\d{4})$/;
const IGNORED_WORDS = /(?<=\d)(st|nd|rd|th|er)\b|\b(of|de)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? /g;
const MONTH_LOCALES = ["en", "de", "fr", "es", "it", "pt", "nl"];
const MINUTE_MS = 60_000;

let monthsByName: Map<string, number> | undefined;

/**
 * Parses a date as people write it, to milliseconds since 1970, or NaN. Without an offset it is in UTC.
 *
 * @param cache The calendar dates that were parsed in this `order`.
 */
export function parseDate(cell: string, order: DateOrder, cache = new Map<string, number>()): number {
  const iso = ISO_DATE.exec(cell);
  if (iso) return Date.parse(iso[1] || cell.length === 10 ? cell : `${cell}Z`);
  const text = cell.normalize("NFKC").toLowerCase();
  const time = TIME_OF_DAY.exec(text);
  const date = cache.getOrInsertComputed(
    time ? text.slice(0, time.index) + text.slice(time.index + time[0].length) : text,
    (calendarDate) => parseCalendarDate(calendarDate, order),
  );
  if (!time) return date;
  const [, hour, minute, second = "0", meridiem, sign, offsetHours = 0, offsetMinutes = 0] = time;
  const hours = meridiem ? (Number(hour) % 12) + (meridiem === "p" ? 12 : 0) : Number(hour);
  const offset = (sign === "-" ? -1 : 1) * (60 * Number(offsetHours) + Number(offsetMinutes));
  const sinceMidnight =
    (60 * hours + Number(minute) - offset) * MINUTE_MS + 1000 * Number(second.replace(",", "."));
  return date + sinceMidnight;
}

function parseCalendarDate(text: string, order: DateOrder): number {
  const period = QUARTER_OR_WEEK.exec(text);
  if (period) {
    const [year, index] = [Number(period[1] ?? period[6]), Number(period[3] ?? period[5]) - 1];
    const unit = period[2] ?? period[4];
    return unit === "w" ? Date.UTC(year, 0, 1 + 7 * index) : Date.UTC(year, unit === "q" ? 3 * index : index);
  }
  const fields = text.replace(IGNORED_WORDS, "").match(/\d+|[^-/.,'\d\s年月日]+/g) ?? [];
  const numbers = fields.filter((field) => /^\d/.test(field));
  const words = fields.filter((field) => !/^\d/.test(field));
  const [first = "", second = "", third = ""] = numbers;
  if (words.length > 1 || fields.length > 3) return Number.NaN;
  if (words.length === 1) {
    const month = String(parseMonthName(words[0]!));
    if (numbers.length === 1) return toTimestamp(first, month, "1");
    return first.length === 4 ? toTimestamp(first, month, second) : toTimestamp(second, month, first);
  }
  if (numbers.length === 2) {
    const [year, month] = first.length === 4 ? [first, second] : [second, first];
    return /^(19|20)\d\d$/.test(year) ? toTimestamp(year, month, "1") : Number.NaN;
  }
  // 1.2.10 is a version number.
  if (/^\d\.\d+\.\d\d$|\.\d\.\d\d$/.test(text)) return Number.NaN;
  if (first.length === 4 || (order === "ymd" && third.length < 4)) return toTimestamp(first, second, third);
  if (order === "ymd") return Number.NaN;
  return order === "dmy" ? toTimestamp(third, second, first) : toTimestamp(third, first, second);
}

/** A two-digit year is between 1969 and 2068, as in POSIX. */
function toTimestamp(year: string, month: string, day: string): number {
  const isInRange = (field: string, maximum: number): boolean =>
    Number(field) >= 1 && Number(field) <= maximum;
  if (!/^([12]\d)?\d\d$/.test(year) || !isInRange(month, 12) || !isInRange(day, 31)) return Number.NaN;
  return Date.UTC(Number(year) + (Number(year) < 69 ? 2000 : 0), Number(month) - 1, Number(day));
}

/** The number, from 1, of a month's full or abbreviated name, or NaN. */
export function parseMonthName(name: string): number {
  monthsByName ??= new Map(
    MONTH_LOCALES.flatMap((locale) => {
      const format = new Intl.DateTimeFormat(locale, { month: "long", timeZone: "UTC" });
      return Array.from({ length: 12 }, (_, index) => {
        const fullName = format.format(Date.UTC(2000, index)).toLowerCase();
        return [3, 4, 5, Infinity].map((length) => [fullName.slice(0, length), index + 1] as const);
      }).flat();
    }),
  );
  return monthsByName.get(name.toLowerCase()) ?? Number.NaN;
}
