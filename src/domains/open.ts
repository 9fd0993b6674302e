import type { ScoringConfig } from "../config/run-config.js";
import type { Domain } from "../core/domain.js";
import type { Sandbox } from "../core/sandbox.js";
import type { ModelSession } from "../models/session.js";
import type { RunInputStore } from "../storage/inputs.js";
import type { SharedSnapshot } from "../storage/snapshot.js";
import type { WorkspaceFilter } from "./workspace.js";

export interface DomainServices extends WorkspaceFilter {
  sandbox: Sandbox;
  inputs: RunInputStore;
  modelSession: ModelSession;
  /** Whether the input directory is a copy of `Domain.files` that a run or a target has saved. */
  hasSavedInputs?: boolean;
  sharedSnapshot?: SharedSnapshot;
  /** See `SnapshotOptions.workingTree`. Commands see the input directory at this path. */
  workingTree?: string;
}

/** Reads and snapshots the inputs of a task. Rejects with a `FatalRunError` that says what to fix. */
export type OpenDomain<Config> = (
  config: Config,
  services: DomainServices,
  signal: AbortSignal,
) => Promise<Domain>;

/** Each mode is loaded on first use, to keep startup fast. */
export const openDomain: OpenDomain<ScoringConfig> = async (config, services, signal) => {
  switch (config.mode) {
    case "custom_script":
      return (await import("./script/domain.js")).openScriptDomain(config, services, signal);
    case "dataset_metric":
      return (await import("./dataset/domain.js")).openDatasetDomain(config, services, signal);
    case "test_gate":
      return (await import("./tests/domain.js")).openTestGateDomain(config, services, signal);
    case "repository":
      return (await import("./repository/domain.js")).openRepositoryDomain(config, services, signal);
    case "llm_judge":
      return (await import("./judge/domain.js")).openJudgeDomain(config, services, signal);
    case "stub":
      return (await import("./stub.js")).createStubDomain(config);
  }
};
