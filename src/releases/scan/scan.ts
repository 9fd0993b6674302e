import type { CapabilityFinding } from "../../contract/targets.js";
import { listChanges } from "../../core/candidate.js";
import type { Domain } from "../../core/domain.js";
import { inspectPython } from "../../domains/jobs.js";
import { parseJavaScript } from "../../languages/javascript-tree.js";
import { detectLanguage, LANGUAGE_DEFINITIONS, type SourceLanguage } from "../../languages/registry.js";
import type { SandboxPool } from "../../sandbox/pool.js";
import { truncateMiddle } from "../../util/text.js";
import { parseProgramText } from "../program.js";
import { findReferences } from "./javascript.js";
import { JAVASCRIPT_RULES, normalizeJavaScriptName } from "./javascript-rules.js";
import { createPythonRules, normalizePythonName } from "./python-rules.js";
import { type CapabilityRule, type ExternalReference, findCapability } from "./rules.js";

const MAX_FINDINGS_PER_CAPABILITY = 10;

/** Scans a target's program. In a repository, that is each file that differs from generation 0, in its own language. */
export async function scanProgram(
  text: string,
  domain: Domain,
  sandboxes: SandboxPool,
  signal: AbortSignal,
): Promise<CapabilityFinding[]> {
  const { repository, language } = domain.promptContext;
  if (!repository) return scanCapabilities(text, language, sandboxes, signal);
  const findings: CapabilityFinding[] = [];
  for (const [path, source] of listChanges(domain.seed, parseProgramText(text, domain))) {
    const fileFindings = source
      ? await scanCapabilities(source, detectLanguage(path), sandboxes, signal)
      : [];
    findings.push(...fileFindings.map((finding) => ({ ...finding, path })));
  }
  return findings;
}

/** Statically lists the capabilities that `code` uses besides computing and reading files. */
export async function scanCapabilities(
  code: string,
  language: SourceLanguage,
  sandboxes: SandboxPool,
  signal: AbortSignal,
): Promise<CapabilityFinding[]> {
  const { runtime } = LANGUAGE_DEFINITIONS[language];
  if (!runtime) return [{ capability: "unscanned", what: "not Python, JavaScript or TypeScript" }];
  return runtime === "python" ? scanPython(code, sandboxes, signal) : scanJavaScript(code, language);
}

async function scanPython(
  code: string,
  sandboxes: SandboxPool,
  signal: AbortSignal,
): Promise<CapabilityFinding[]> {
  if (sandboxes.getUnavailableReason("python"))
    return createUnreadableFindings("no bubblewrap sandbox is available to parse Python");
  using session = sandboxes.openSession();
  const parsed = await inspectPython("references.py", code, session, signal);
  if (!parsed.ok) return createUnreadableFindings(parsed.errorSummary);
  const result: ExternalReference[] | { what: string; line: number | null } = JSON.parse(parsed.result!);
  if (!Array.isArray(result)) return createUnreadableFindings(result.what, result.line ?? undefined);
  return collectFindings(result, createPythonRules(result), normalizePythonName);
}

function scanJavaScript(code: string, language: SourceLanguage): CapabilityFinding[] {
  try {
    const references = findReferences(parseJavaScript(code, language).program);
    return collectFindings(references, JAVASCRIPT_RULES, normalizeJavaScriptName);
  } catch (error) {
    if (!(error instanceof SyntaxError || error instanceof RangeError)) throw error;
    return createUnreadableFindings(error.name, (error as { loc?: { line: number } }).loc?.line);
  }
}

/** Reports the first reference to each name, up to `MAX_FINDINGS_PER_CAPABILITY` names per capability. */
function collectFindings(
  references: ExternalReference[],
  rules: CapabilityRule[],
  normalizeName: (name: string) => string,
): CapabilityFinding[] {
  const findings: CapabilityFinding[] = [];
  for (const reference of references.toSorted((a, b) => a.line - b.line)) {
    const name = normalizeName(reference.name);
    const capability = findCapability({ ...reference, name }, rules);
    if (!capability) continue;
    const what = truncateMiddle(name.replace(/^(module:|global\.|builtins\.|\?)/, ""), 100);
    const existing = findings.filter((finding) => finding.capability === capability);
    if (existing.length < MAX_FINDINGS_PER_CAPABILITY && existing.every((finding) => finding.what !== what))
      findings.push({ capability, line: reference.line, what });
  }
  return findings;
}

function createUnreadableFindings(what: string, line?: number): CapabilityFinding[] {
  return [{ capability: "unreadable", line, what }];
}
