import { useCallback, useEffect, useLayoutEffect, useState } from "preact/hooks";

/** Browsers rate-limit `history.replaceState`, and key repeat exceeds that limit. */
const URL_DEBOUNCE_MS = 120;

export interface Route {
  id?: string;
  node?: number;
  target?: string;
  generation?: number | "held";
}

export type SelectNode = (id: string, node?: number) => void;

export function getRunHref(id: string, node?: number): string {
  return `#/runs/${id}${node === undefined ? "" : `/nodes/${node}`}`;
}

export function getTargetHref(name: string, generation?: Route["generation"]): string {
  return `#/targets/${name}${generation === undefined ? "" : `/generations/${generation}`}`;
}

/** The route is stored in the URL fragment, so links work in a saved report too. Selecting a node adds no history entry. */
export function useRoute(): [Route, SelectNode] {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  // A deferred effect would let the timer of an earlier selection fire after this render.
  useLayoutEffect(() => {
    if (hash === location.hash) return;
    const timer = setTimeout(() => history.replaceState(null, "", hash), URL_DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [hash]);
  return [parseRoute(hash), useCallback((id, node) => setHash(getRunHref(id, node)), [])];
}

function parseRoute(hash: string): Route {
  const [, target, generation] = /^#\/targets\/([\w-]+)(?:\/generations\/(\d+|held))?$/.exec(hash) ?? [];
  if (target)
    return {
      target,
      generation: generation === "held" || generation === undefined ? generation : Number(generation),
    };
  const [, id, node] = /^#\/runs\/([\w-]+)(?:\/nodes\/(\d+))?$/.exec(hash) ?? [];
  return { id, node: node ? Number(node) : undefined };
}
