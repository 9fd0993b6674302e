import { createCandidate } from "../core/candidate.js";
import type { ProbeCandidates } from "../core/domain.js";
import type { Sandbox } from "../core/sandbox.js";
import { LANGUAGE_DEFINITIONS, type SourceLanguage } from "../languages/registry.js";
import { FatalRunError } from "../util/errors.js";
import { inspectPython } from "./jobs.js";

const PLACEHOLDER_TEXT = "There is nothing to say here.\n";

/** Degrades `seed` by emptying its functions, or, if it has none, by replacing it with a placeholder. */
export async function createProbeCandidates(
  seed: string,
  language: SourceLanguage,
  sandbox: Sandbox,
  signal: AbortSignal,
): Promise<ProbeCandidates> {
  const { runtime, importErrorProgram } = LANGUAGE_DEFINITIONS[language];
  // The parser is loaded only for a probe, to keep the startup of a run fast.
  const stubFunctions = async (returnValue?: number): Promise<string | undefined> =>
    runtime === "python"
      ? stubPythonFunctions(seed, returnValue, sandbox, signal)
      : runtime &&
        (await import("../languages/javascript-tree.js")).stubFunctionBodies(seed, language, returnValue);
  const stubbed = await stubFunctions();
  return {
    degraded: createCandidate(stubbed || PLACEHOLDER_TEXT),
    label: stubbed ? "every function returns nothing" : "one empty sentence",
    importError: importErrorProgram ? createCandidate(importErrorProgram) : undefined,
    createVariant: stubbed ? async () => createCandidate((await stubFunctions(1))!) : undefined,
  };
}

async function stubPythonFunctions(
  seed: string,
  returnValue: number | undefined,
  sandbox: Sandbox,
  signal: AbortSignal,
): Promise<string | undefined> {
  const inspection = await inspectPython("stub_functions.py", seed, sandbox, signal, {
    RETURN_VALUE: String(returnValue ?? ""),
  });
  if (!inspection.ok) throw new FatalRunError(`The probe could not degrade the seed: ${inspection.error}`);
  return inspection.result;
}
