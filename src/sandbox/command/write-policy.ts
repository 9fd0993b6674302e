import { lstatSync } from "node:fs";
import { basename, dirname, extname, join } from "node:path";
import type { StepName } from "../../core/sandbox.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { listCommandPaths } from "../../util/shell.js";
import type { LayerWrite } from "./supervisor.js";
import type { Volume } from "./view.js";

const ARTIFACT_FILE_PATTERN = /\.(o|obj|a|so|dylib|d|gch|pch|rlib|rmeta|class|jar|node|wasm|tsbuildinfo)$/;
const CACHE_DIRECTORY_PATTERN = /(^|\/)(__pycache__|\.cache|\.vite[\w-]*|\.gradle)(\/|$)/;
const BUILD_TOOL_PATTERN = /\b(c?make|ninja|cargo|go|mvnw?|gradlew?|tsc|p?npm|yarn)\b/;
const BUILD_DIRECTORY_PATTERN = /^(_?build|dist|out|target)\//;
/** An entry that marks its directory as a build tool's own. */
const BUILD_DIRECTORY_MARKERS = new Set(["CACHEDIR.TAG", "CMakeCache.txt", "meson-info", "maven-status"]);

export interface WriteReview {
  /** The entries to remove from the step's layer, before later steps use it. */
  discardedPaths: string[];
  /** A protected file that the step changed. */
  tamperedPath?: string;
}

/**
 * Decides which writes to one volume are legitimate. The seed is trusted, so what its steps write is what a
 * candidate's may write. An overlay keeps a trace of every write, even one that was undone.
 */
export class WritePolicy {
  /** The first step in which the seed wrote each path. */
  readonly #seedWrites = new Map<string, StepName>();
  readonly #buildDirectories = new Set<string>();
  readonly #buildExtensions = new Set<string>();
  readonly #checkOutputs = new Set<string>();
  readonly #setupPaths = new Set<string>();
  /** For the project: each path of the snapshot, and whether git ignores it. */
  readonly #snapshotPaths = new Map<string, boolean>();

  constructor(
    private readonly volume: Volume,
    { manifest }: Snapshot,
  ) {
    if (volume.kind !== "project") return;
    for (const [index, [path]] of manifest.entries.entries()) {
      this.#snapshotPaths.set(path, index >= manifest.ignoredStart);
      this.#recordMarker(path);
    }
  }

  /** Whether the seed's build, check or evaluation wrote to the volume. */
  get isWritten(): boolean {
    return this.#seedWrites.size > 0;
  }

  /** Returns a file that `command` names and that only the seed's check wrote, so a candidate would get the seed's. */
  findCheckOutput(command: string): string | undefined {
    // An incremental build in `command` had nothing to do for the seed, but does rebuild a candidate.
    if (BUILD_TOOL_PATTERN.test(command)) return undefined;
    return listCommandPaths(command).find((path) => this.#checkOutputs.has(path));
  }

  /** Of the seed's check and evaluation only build artifacts are kept, so that no candidate inherits a result. */
  reviewSeedStep(step: StepName, writes: LayerWrite[]): WriteReview {
    for (const [path] of writes) this.#recordMarker(path);
    if (step === "setup") {
      for (const [path] of writes) this.#setupPaths.add(path);
      return { discardedPaths: [] };
    }
    for (const [path, kind] of writes) {
      if (!this.#seedWrites.has(path)) this.#seedWrites.set(path, step);
      if (step === "eval") this.#checkOutputs.delete(path);
      else if (this.#seedWrites.get(path) === "check" && !isDirectory(kind)) this.#checkOutputs.add(path);
      if (step !== "build") continue;
      if (!isDirectory(kind)) this.#buildExtensions.add(extname(path));
      else if (kind === "replaced" || !this.#isOriginal(path)) this.#buildDirectories.add(path);
    }
    if (step === "build" || this.volume.kind !== "project") return { discardedPaths: [] };
    const isArtifact = ([path, kind]: LayerWrite): boolean =>
      kind === "executable" ||
      this.#seedWrites.get(path) === "build" ||
      this.#isArtifact(path) ||
      CACHE_DIRECTORY_PATTERN.test(path);
    const results = writes.filter((write) => !isArtifact(write));
    return {
      discardedPaths: results.flatMap(([path, kind]) =>
        isDirectory(kind) && !(kind === "replaced" && this.#isOriginal(path)) ? [] : path,
      ),
    };
  }

  /** @param changedPaths The files that the candidate changed or added. */
  reviewCandidateStep(step: StepName, writes: LayerWrite[], changedPaths: Set<string>): WriteReview {
    const { kind: volumeKind } = this.volume;
    const discardedPaths: string[] = [];
    if (volumeKind === "cache") return { discardedPaths };
    for (const [path, kind] of writes) {
      if (kind === "directory") continue;
      const seedStep = this.#seedWrites.get(path);
      if (volumeKind === "home") {
        // Elsewhere in the home directory, a file can configure the tools of a later step.
        if (!path.startsWith(".cache/") && (path !== ".cache" || this.#isOriginal(path)))
          discardedPaths.push(path);
      } else if (seedStep && (step !== "build" || seedStep === "build")) continue;
      else if (this.#isProtected(path) || (volumeKind === "project" && changedPaths.has(path))) {
        if (volumeKind !== "packages") return { discardedPaths, tamperedPath: join(this.volume.label, path) };
        discardedPaths.push(path);
      } else if (!isDirectory(kind) && volumeKind !== "packages" && !this.#resemblesBuildOutput(path))
        discardedPaths.push(path);
    }
    return { discardedPaths };
  }

  /** A new file of another kind, such as a conftest.py, could change what the check does. */
  #resemblesBuildOutput(path: string): boolean {
    return (
      this.#isArtifact(path) || this.#buildExtensions.has(extname(path)) || BUILD_DIRECTORY_PATTERN.test(path)
    );
  }

  #isProtected(path: string): boolean {
    if (!this.#isOriginal(path)) return false;
    if (this.volume.kind !== "project") return !CACHE_DIRECTORY_PATTERN.test(path);
    if (this.#isInBuildDirectory(path)) return false;
    const isGenerated = this.#snapshotPaths.get(path) ?? true;
    return (
      !isGenerated ||
      !(this.#isArtifact(path) || BUILD_DIRECTORY_PATTERN.test(path) || CACHE_DIRECTORY_PATTERN.test(path))
    );
  }

  /** Whether `path` existed before the seed's build. */
  #isOriginal(path: string): boolean {
    if (this.#snapshotPaths.has(path) || this.#setupPaths.has(path)) return true;
    try {
      return (
        this.volume.hostPath !== undefined &&
        lstatSync(join(this.volume.hostPath, path), { throwIfNoEntry: false }) !== undefined
      );
    } catch {
      // The path is too long, or one of its parents is a file, whose own entry is reviewed.
      return false;
    }
  }

  #isArtifact(path: string): boolean {
    return ARTIFACT_FILE_PATTERN.test(path) || this.#isInBuildDirectory(path);
  }

  #isInBuildDirectory(path: string): boolean {
    for (let directory = path; directory !== "."; directory = dirname(directory))
      if (this.#buildDirectories.has(directory)) return true;
    return false;
  }

  #recordMarker(path: string): void {
    if (BUILD_DIRECTORY_MARKERS.has(basename(path))) this.#buildDirectories.add(dirname(path));
  }
}

function isDirectory(kind: LayerWrite[1]): boolean {
  return kind === "directory" || kind === "replaced";
}
