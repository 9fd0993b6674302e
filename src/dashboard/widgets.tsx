import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { ScoreMetric } from "../contract/request.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { findEngine } from "../engines/registry.js";
import { formatCount } from "./format.js";

export const getEngineLabel = (engine: string): string => findEngine(engine)?.label ?? "Dry run";

export function Card(props: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.aside}
      </header>
      {props.children}
    </section>
  );
}

export function Stat(props: { name: string; note: ComponentChildren; children: ComponentChildren }): VNode {
  return (
    <section aria-label={props.name}>
      <h2>{props.name}</h2>
      <strong>{props.children}</strong>
      <span class="muted">{props.note}</span>
    </section>
  );
}

/** Omits entries whose value is undefined. */
export function DefinitionList({ entries }: { entries: Record<string, ComponentChildren> }): VNode {
  return (
    <dl>
      {Object.entries(entries).map(
        ([name, value]) =>
          value !== undefined && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Table(props: { columns: string[]; label?: string; children: ComponentChildren }): VNode {
  return (
    <table aria-label={props.label}>
      <thead>
        <tr>
          {props.columns.map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>{props.children}</tbody>
    </table>
  );
}

export function Alert({ message }: { message?: string }): VNode | null {
  return message ? (
    <p class="alert" role="alert">
      {message}
    </p>
  ) : null;
}

export function StatusBadge({ status }: { status: string }): VNode {
  return <span class={`pill ${status}`}>{status.replace("_", " ")}</span>;
}

/** A higher score is always better. The difference is shown in the sign of `metric`. */
export function ScoreChange(props: {
  from?: number | null;
  to?: number | null;
  metric?: ScoreMetric;
}): VNode | null {
  const { from, to, metric } = props;
  if (typeof from !== "number" || typeof to !== "number" || from === to) return null;
  return (
    <span class={`change ${to > from ? "good" : "bad"}`}>
      {new MetricFormatter(metric).formatDifference(from, to)}
    </span>
  );
}

export function Tabs<Name extends string>(props: {
  names: readonly Name[];
  current: Name;
  onChange(name: NoInfer<Name>): void;
}): VNode {
  return (
    <div class="tabs">
      {props.names.map((name) => (
        <button
          key={name}
          type="button"
          aria-pressed={name === props.current}
          onClick={() => props.onChange(name)}
        >
          {name}
        </button>
      ))}
    </div>
  );
}

/** Returns the first `pageSize` items, and a button that shows more if there are any. */
export function usePagination<Item>(items: Item[], pageSize: number): [Item[], VNode | false] {
  const [limit, setLimit] = useState(pageSize);
  const moreButton = items.length > limit && (
    <button type="button" class="more" onClick={() => setLimit(limit * 4)}>
      Show more ({formatCount(items.length - limit)} left)
    </button>
  );
  return [items.slice(0, limit), moreButton];
}
