import type { ComponentChildren, VNode } from "preact";
import { useMemo } from "preact/hooks";
import { type Candidate, findSource, listChanges, MAIN_FILE } from "../../core/candidate.js";
import { detectLanguage } from "../../languages/registry.js";
import { usePagination } from "../widgets.js";
import {
  buildDiffRows,
  buildSourceRows,
  type CodeRow,
  findNearestChange,
  type HighlightedLine,
} from "./code-rows.js";

const ROW_PAGE_SIZE = 500;
const FILE_PAGE_SIZE = 12;

/** A note on the change that starts at `line` of the new version of `path`. */
export interface DiffAnnotation {
  path: string;
  line: number;
  content: ComponentChildren;
}

interface FileProps {
  path: string;
  /** The name under which a candidate's only file is shown, and from which its language is detected. */
  mainFileName: string;
}

export function SourceFile({ path, mainFileName, source }: FileProps & { source: string }): VNode {
  const language = detectLanguage(path === MAIN_FILE ? mainFileName : path);
  return <CodeRows rows={useMemo(() => buildSourceRows(source, language), [source, language])} />;
}

/** Shows each file that differs between two candidates. */
export function DiffView(props: {
  before: Candidate;
  after: Candidate;
  mainFileName: string;
  annotations?: DiffAnnotation[];
}): VNode {
  const { before, after, mainFileName, annotations = [] } = props;
  const changes = useMemo(() => listChanges(before, after), [before, after]);
  const [visibleItems, moreButton] = usePagination(changes, FILE_PAGE_SIZE);
  if (changes.length === 0) return <p class="empty">The sources are identical.</p>;
  return (
    <>
      {visibleItems.map(([path, source]) => (
        <FileDiff
          key={path}
          {...{ path, mainFileName }}
          before={findSource(before, path)}
          after={source}
          annotations={annotations.filter((annotation) => annotation.path === path)}
        />
      ))}
      {moreButton}
    </>
  );
}

/** A version is null if the file does not exist in it. */
function FileDiff(
  props: FileProps & { before: string | null; after: string | null; annotations: DiffAnnotation[] },
): VNode {
  const { path, mainFileName, before, after, annotations } = props;
  const name = path === MAIN_FILE ? mainFileName : path;
  const rows = useMemo(
    () => buildDiffRows(before ?? "", after ?? "", detectLanguage(name)),
    [before, after, name],
  );
  const countRows = (kind: CodeRow["kind"]): number => rows!.filter((row) => row.kind === kind).length;
  return (
    <details class="file" open>
      <summary>
        <span class="path">{name}</span>
        {(before === null || after === null) && (
          <span class="pill">{after === null ? "deleted" : "new"}</span>
        )}
        {rows && (
          <span class="push">
            <span class="good">+{countRows("added")}</span> <span class="bad">−{countRows("removed")}</span>
          </span>
        )}
      </summary>
      {rows ? (
        <CodeRows
          rows={rows}
          annotationsByRow={Map.groupBy(annotations, ({ line }) => findNearestChange(rows, line))}
        />
      ) : (
        <p class="empty">The diff timed out: the sources differ too much.</p>
      )}
    </details>
  );
}

function CodeRows(props: { rows: CodeRow[]; annotationsByRow?: Map<number, DiffAnnotation[]> }): VNode {
  const [visibleItems, moreButton] = usePagination(props.rows, ROW_PAGE_SIZE);
  return (
    <>
      <div class="code">
        {visibleItems.flatMap(({ kind, number, line }, row) => [
          props.annotationsByRow?.get(row)?.map((annotation) => (
            <p key={annotation.line} class="annotation">
              {annotation.content}
            </p>
          )),
          <div key={row} class={kind} data-number={number}>
            <code>{line.map(renderToken)}</code>
          </div>,
        ])}
      </div>
      {moreButton}
    </>
  );
}

function renderToken({ text, scope, isChanged }: HighlightedLine[number]): VNode | string {
  if (isChanged) return <mark>{text}</mark>;
  return scope ? <span class={scope}>{text}</span> : text;
}
