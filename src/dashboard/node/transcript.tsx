import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { NodeDetail, TranscriptEntry } from "../../contract/summary.js";
import { useAsyncValue } from "../hooks.js";
import type { RunViewProps } from "../run/use-run-view.js";
import { usePagination } from "../widgets.js";

type Message = TranscriptEntry["messages"][number];

const PURPOSE_LABELS = { propose: "Proposal", repair: "Repair", plan: "Plan" };
const ROLE_LABELS = { system: "System", user: "Prompt", assistant: "Reply", tool: "Result" };
const PREVIEW_LENGTH = 200;

/** Shows the model calls or the agent sessions that made a node. */
export function Transcript({ service, run, nodeIndex }: RunViewProps & { nodeIndex: number }): VNode {
  const { value: detail, error } = useAsyncValue(
    () => service.node(run.searchId, nodeIndex, { transcript: true }),
    String(nodeIndex),
  );
  if (!detail) return <p class="empty">{error}</p>;
  if (!detail.transcript?.length) return <p class="empty">This node has no stored model call.</p>;
  return (
    <div key={nodeIndex} class="transcript">
      {detail.transcript.map((entry, index) => (
        <ModelCall key={index} {...entry} />
      ))}
    </div>
  );
}

function ModelCall({ purpose, model, messages, error }: TranscriptEntry): VNode {
  const [visibleItems, moreButton] = usePagination(messages, 100);
  const lastReply = messages.findLast(({ role, tool }) => role === "assistant" && !tool);
  return (
    <div>
      <h3>{[PURPOSE_LABELS[purpose], model].filter(Boolean).join(" · ")}</h3>
      {visibleItems.map((message, index) => (
        <MessageView key={index} {...message} isInitiallyOpen={message === lastReply} />
      ))}
      {moreButton}
      {error && <pre class="error">{error}</pre>}
    </div>
  );
}

/** A closed message is not rendered, since a prompt may have hundreds of kilobytes. */
function MessageView({
  role,
  tool,
  content,
  isInitiallyOpen,
}: Message & { isInitiallyOpen: boolean }): VNode {
  const [isOpen, setOpen] = useState(isInitiallyOpen);
  return (
    <details class="disclosure" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <b>{tool && role === "assistant" ? "Tool call" : ROLE_LABELS[role]}</b>
        {tool && <code class="prose">{tool}</code>}
        {!isOpen && <span class="summary muted">{content.slice(0, PREVIEW_LENGTH)}</span>}
      </summary>
      {isOpen && <pre>{content}</pre>}
    </details>
  );
}

export function CommandLogs({ logs }: Pick<NodeDetail, "logs">): VNode {
  const entries = Object.entries({ Build: logs?.build, Check: logs?.check }).filter(([, text]) => text);
  if (entries.length === 0) return <p class="empty">No build or check output is stored.</p>;
  return (
    <div class="transcript">
      {entries.map(([name, text]) => (
        <div key={name}>
          <h3>{name}</h3>
          <pre>{text}</pre>
        </div>
      ))}
    </div>
  );
}
