import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { RunViewProps } from "../run/use-run-view.js";
import { NodePanel } from "./panel.js";

/**
 * Holds the selected node's panel. `requestedIndex` is set once the user has selected a node: the panel then
 * scrolls into view, or becomes a bottom sheet on a narrow screen.
 */
export function NodeAside(props: RunViewProps & { requestedIndex?: number; onClose(): void }): VNode {
  const { view, selected, requestedIndex, onClose } = props;
  const aside = useRef<HTMLElement>(null);
  const node = view.nodes[selected ?? -1];
  const isOpen = requestedIndex !== undefined;
  useEffect(() => {
    if (!isOpen) return;
    const element = aside.current!;
    // Reading the position synchronously would force a layout for each key press.
    const observer = new IntersectionObserver(([entry]) => {
      observer.disconnect();
      if (entry!.boundingClientRect.top > innerHeight * 0.75) element.scrollIntoView();
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [requestedIndex]);
  return (
    <aside ref={aside} class={`card panel ${isOpen ? "open" : ""}`} aria-label="Node">
      {isOpen && (
        <button type="button" class="close" onClick={onClose}>
          Close
        </button>
      )}
      {node ? (
        <NodePanel {...props} node={node} />
      ) : (
        <p class="empty">
          {requestedIndex ? `This run has no node ${requestedIndex}.` : "The seed has no score yet."}
        </p>
      )}
    </aside>
  );
}
