import type { Static, TObject, TProperties } from "@sinclair/typebox";
import { Type } from "@sinclair/typebox";
import { KEEPS_EMPTY_FIELDS } from "../contract/primitives.js";
import type { McpSession } from "./session.js";

export const RunId = Type.String();

export interface CallContext {
  /** Aborts if the client cancels the call or disconnects. */
  signal: AbortSignal;
  /** Replaces the message of the call's progress notifications. */
  reportProgress(message: string): void;
}

export interface Tool<Input extends TObject = TObject> {
  name: string;
  description: string;
  input: Input;
  /** What it changes, from which a client decides whether to ask its user. */
  effect: "none" | "run" | "files";
  /** Returns text for a model to read. */
  execute(input: Static<Input>, session: McpSession, context: CallContext): Promise<string>;
}

export function defineTool<Input extends TObject>(tool: Tool<Input>): Tool {
  return tool;
}

/** An unknown parameter is an error. Empty values are kept, since a file may be empty or deleted. */
export function defineInput<Fields extends TProperties>(fields: Fields): TObject<Fields> {
  return Type.Object(fields, { additionalProperties: false, [KEEPS_EMPTY_FIELDS]: true });
}

export function joinLines(lines: (string | false | undefined)[]): string {
  return lines.filter(Boolean).join("\n");
}
