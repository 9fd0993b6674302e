import { XMLParser } from "fast-xml-parser";

export interface TestResult {
  id: string;
  /** "unloaded" represents a file whose tests could not be collected. */
  status: "passed" | "failed" | "skipped" | "unloaded";
  message: string;
  /** The traceback. It may quote the test's source, and with it other tests' cases. */
  trace: string;
  /** Whether it has subtests. Node reports such a test as a suite once they start. */
  isParent?: boolean;
}

interface XmlElement {
  name?: string;
  classname?: string;
  message?: string;
  status?: string;
  result?: string;
  "#text"?: string;
  [tag: `<${string}`]: XmlElement[] | undefined;
}

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
const SCRIPT_FILE = /^\S+\.[cm]?[jt]s$/;
/** pytest's messages for a file that failed on import, and for an import that ended the session. */
const COLLECTION_ERRORS = ["collection failure", "internal error"];
/** GoogleTest, CTest, Bazel and others give the outcome in `status` or `result`, often with no child element. */
const SKIPPED_STATUS =
  /^(?:not[ _-]?(?:run|executed)|disabled|skip(?:ped)?|suppressed|ignored?|pending|todo|untested|filtered)$/i;
const FAILED_STATUS =
  /^(?:fail(?:ed|ure)?|error(?:ed)?|time(?:d)?[ _-]?out|aborted|cancell?ed|interrupted|crashed|broken|undefined)$/i;

// A candidate may have written the report, so custom entities are not expanded.
const parser = new XMLParser({
  ignoreAttributes: false,
  attributeNamePrefix: "",
  processEntities: false,
  parseTagValue: false,
  trimValues: false,
  alwaysCreateTextNode: true,
  // Node gives a test case both an attribute and a child named "failure".
  updateTag: (name) => `<${name}`,
  isArray: (_name, _path, _isLeaf, isAttribute) => !isAttribute,
});

/** Parses a JUnit report. Returns undefined if `xml` is not one. */
export function parseJunit(xml: string): TestResult[] | undefined {
  try {
    const document: XmlElement = parser.parse(xml, true);
    const roots = [...(document["<testsuites"] ?? []), ...(document["<testsuite"] ?? [])];
    return roots.length > 0 ? roots.flatMap(collectSuiteResults) : undefined;
  } catch {
    return undefined;
  }
}

function collectSuiteResults(suite: XmlElement): TestResult[] {
  const cases = (suite["<testcase"] ?? []).map(parseTestCase);
  // pytest lists a failed test again if its teardown fails too.
  const isRepeat = ({ id, message }: TestResult, index: number): boolean =>
    message.startsWith("failed on teardown") && cases[index - 1]?.id === id;
  const nested = (suite["<testsuite"] ?? []).flatMap((child) => {
    const results = collectSuiteResults(child);
    const failure = results.find(({ status }) => status === "failed");
    const outcome = failure ?? results.find(({ status }) => status === "passed");
    // A subtest's message belongs to the subtest's group.
    const parent = {
      id: `test::${decodeEntities(child.name)}`,
      message: "A subtest failed.",
      trace: "",
      isParent: true,
    };
    return outcome ? [...results, { ...parent, status: outcome.status }] : results;
  });
  const merged = (suite["<testsuites"] ?? []).flatMap(collectSuiteResults);
  return [...cases.filter((result, index) => !isRepeat(result, index)), ...nested, ...merged];
}

function parseTestCase(test: XmlElement): TestResult {
  const [classname, name] = [decodeEntities(test.classname), decodeEntities(test.name)];
  const hasStatus = (pattern: RegExp): boolean =>
    [test.status, test.result].some((value) => pattern.test(value?.trim() ?? ""));
  const isSkipped = test["<skipped"] !== undefined || hasStatus(SKIPPED_STATUS);
  const failure = (test["<failure"] ?? test["<error"])?.[0];
  const [message, trace] = [decodeEntities(failure?.message), decodeEntities(failure?.["#text"])];
  const isFile = COLLECTION_ERRORS.includes(message) || (message === "test failed" && SCRIPT_FILE.test(name));
  const isFailed = failure !== undefined || hasStatus(FAILED_STATUS);
  const status = isSkipped ? "skipped" : !isFailed ? "passed" : isFile ? "unloaded" : "failed";
  return { id: `${classname}::${name}`, status, message, trace };
}

function decodeEntities(text = ""): string {
  return text.replace(
    /&(?:#x([\da-f]{1,5})|#(\d{1,6})|(amp|lt|gt|quot|apos));/gi,
    (whole, hex, decimal, name) =>
      name
        ? (ENTITIES[name] ?? whole)
        : String.fromCodePoint(hex ? Number.parseInt(hex, 16) : Number(decimal)),
  );
}
