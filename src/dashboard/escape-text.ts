import type { VNode } from "preact";
import { escapeInvisibleCharacters } from "../util/invisible-characters.js";

const TEXT_PROPS = ["children", "title", "aria-label"];

/** Preact's hook for each new virtual node: no component can display an invisible character unescaped. */
export function escapeElementText({ props }: VNode): void {
  // The props of a text node are its text, which its parent has escaped.
  if (typeof props !== "object") return;
  const values = props as Record<string, unknown>;
  for (const name of TEXT_PROPS) if (values[name]) values[name] = escapeStrings(values[name]);
}

function escapeStrings(value: unknown): unknown {
  if (typeof value === "string") return escapeInvisibleCharacters(value);
  return Array.isArray(value) ? value.map(escapeStrings) : value;
}
