import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { RunSummary } from "../../contract/summary.js";
import {
  type Candidate,
  createCandidate,
  FILE_SET_SUFFIX,
  hasOnlyMainFile,
  MAIN_FILE,
} from "../../core/candidate.js";
import { getExtension } from "../../languages/registry.js";
import { useAsyncValue } from "../hooks.js";
import { Tabs } from "../widgets.js";
import { DiffView, SourceFile } from "./code.js";

type ProgramKind = Pick<RunSummary, "language" | "suffix">;

export interface LazySource {
  codeHash: string;
  /** A string is one file, or a serialized file set under `FILE_SET_SUFFIX`. */
  load(): Promise<string | Candidate>;
}

/** Shows `source`, or its diff from `base`, with tabs and a download button. `children` replace the code. */
export function ProgramViewer<Tab extends string>(props: {
  name: string;
  kind: ProgramKind;
  mainFileName?: string;
  source?: LazySource;
  base?: LazySource;
  tabs: Parameters<typeof Tabs<Tab>>[0];
  children?: ComponentChildren;
}): VNode {
  const { name, kind, base, tabs, children, mainFileName = getDefaultFileName(kind) } = props;
  const [program, baseProgram] = [useCandidate(props.source, kind), useCandidate(base, kind)];
  const note = props.source ? (program.error ?? baseProgram.error) : "The proposal contained no program.";
  const [after, before] = [program.value, baseProgram.value];
  return (
    <>
      <div class="toolbar">
        <Tabs {...tabs} />
        <button type="button" disabled={!after} onClick={() => downloadCandidate(after!, name, kind)}>
          Download
        </button>
      </div>
      <section aria-label={tabs.current}>
        {children ||
          (note || !after || (base && !before) ? (
            <p class="empty">{note}</p>
          ) : before ? (
            <DiffView key={name} {...{ before, after, mainFileName }} />
          ) : (
            <CandidateSource key={name} candidate={after} mainFileName={mainFileName} />
          ))}
      </section>
    </>
  );
}

export function getDefaultFileName(kind: ProgramKind): string {
  return `program${getSuffix(kind)}`;
}

export function useCandidate(
  source: LazySource | undefined,
  { suffix }: ProgramKind,
): { value?: Candidate; error?: string } {
  return useAsyncValue(async () => {
    const program = await source?.load();
    if (typeof program !== "string") return program;
    return suffix === FILE_SET_SUFFIX ? { files: JSON.parse(program) } : createCandidate(program);
  }, source?.codeHash ?? "");
}

function CandidateSource({ candidate, mainFileName }: { candidate: Candidate; mainFileName: string }): VNode {
  const paths = Object.keys(candidate.files).sort();
  const [path, setPath] = useState(paths[0]!);
  return (
    <div class="file">
      {!hasOnlyMainFile(candidate) && (
        <select aria-label="File" value={path} onChange={(event) => setPath(event.currentTarget.value)}>
          {paths.map((each) => (
            <option key={each} value={each}>
              {each}
            </option>
          ))}
        </select>
      )}
      <SourceFile key={path} {...{ path, mainFileName }} source={candidate.files[path]!} />
    </div>
  );
}

function getSuffix({ suffix, language }: ProgramKind): string {
  return suffix ?? getExtension(language);
}

/** Several files are saved as one JSON object of each source by its path. */
function downloadCandidate({ files }: Candidate, name: string, kind: ProgramKind): void {
  const [[path, source], ...others] = Object.entries(files) as [[string, string], ...unknown[]];
  const [suffix, text] =
    others.length > 0
      ? [FILE_SET_SUFFIX, JSON.stringify(files, null, 2)]
      : [path === MAIN_FILE ? getSuffix(kind) : `-${path.split("/").at(-1)}`, source];
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name + suffix }).click();
  URL.revokeObjectURL(href);
}
