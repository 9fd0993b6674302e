/** The types that both the library and the client export. */

export type { Language } from "../languages/registry.js";
export type { RefusalCode } from "../util/errors.js";
export type { EventOf, EventRecord, FinalStatus, SearchEvent } from "./events.js";
export type { HunkContribution, Minimization, ResultNode } from "./minimization.js";
export type { Idea, Plan, Tuning } from "./plan.js";
export type { Endpoint, SearchRequest, StopCause } from "./request.js";
export type { HintRequest, HintResult, PruneResult, Submission, SubmitRequest } from "./steering.js";
export type { Health, NodeDetail, ProbeResult, RunSummary } from "./summary.js";
export type { Promotion, Target, TargetList } from "./targets.js";
export type { GainVerification, Verdict } from "./verification.js";
