import { EventRecord } from "./contract/events.js";
import { toWireSchema } from "./contract/primitives.js";
import { RunRequest } from "./contract/request.js";
import { RunSummary } from "./contract/summary.js";

export type * from "./contract/types.js";
export type * from "./core/service.js";
export type { EvaluatorFunction, EvaluatorResult } from "./domains/function.js";
export type {
  ProposerFunction,
  ProposerFunctionContext,
  ProposerFunctionResult,
} from "./proposers/function.js";
export type { Evaluator } from "./service/functions.js";
export * from "./service/library.js";
export type { Predictions, PredictOptions } from "./service/predict.js";
export type { TaskOverrides } from "./service/task-request.js";
export { type PackedFolder, type PackOptions, packFolder } from "./tasks/pack.js";
export { Refusal } from "./util/errors.js";

/** JSON Schemas, as plain objects. */
export const schemas = {
  runRequest: toWireSchema(RunRequest),
  eventRecord: toWireSchema(EventRecord),
  runSummary: toWireSchema(RunSummary),
};
