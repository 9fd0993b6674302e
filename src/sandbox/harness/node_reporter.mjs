// Node's JUnit reporter, which lists only the subtests of a test that has some, and so omits that test's own
// failure. This one reports such a failure on each subtest that passed.
import { junit } from "node:test/reporters";

/** Without the cause, which may quote a case of a held-out group. */
const ENCLOSING_FAILURE = new Error("Its enclosing test or a hook failed.");

export default async function* reportJunit(source) {
  const events = await Array.fromAsync(source);
  // A test's result follows those of its subtests, so they come after it in reverse order.
  let failedNesting = Infinity;
  for (const [index, { type, data }] of [...events.entries()].reverse()) {
    if (type !== "test:pass" && type !== "test:fail") continue;
    if (data.nesting <= failedNesting) {
      const hasOwnFailure = type === "test:fail" && data.details.error?.failureType !== "subtestsFailed";
      failedNesting = hasOwnFailure ? data.nesting : Infinity;
    } else if (type === "test:pass") {
      const details = { ...data.details, error: ENCLOSING_FAILURE };
      events[index] = { type: "test:fail", data: { ...data, details } };
    }
  }
  yield* junit(events);
}
