import {
  type CallToolResult,
  fromJsonSchema,
  McpServer,
  type ServerContext,
  type StandardSchemaWithJSON,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { type Static, type TObject, Type } from "@sinclair/typebox";
import { validateInput } from "../contract/validate.js";
import { getErrorMessage } from "../util/errors.js";
import { readPackageVersion } from "../util/paths.js";
import { sanitizeText, truncateMiddle } from "../util/text.js";
import { CallRegistry, type Waiter } from "./calls.js";
import { RESULT_TOOLS } from "./result-tools.js";
import { type McpOptions, McpSession } from "./session.js";
import { STEERING_TOOLS } from "./steering-tools.js";
import { TASK_TOOLS, toParameterNames } from "./task-tools.js";
import { defineInput } from "./tool.js";

/** About 3,000 tokens. */
const MAX_RESPONSE_LENGTH = 12_000;
const INSTRUCTIONS = `Improves a metric of a program, such as its running time, and gives a statistical verdict on the gain.
The usual order: probe_task, start_run, then for each idea edit the sources and call submit_candidate; then stop_run, get_diff and apply_result.
Commands run in a sandbox, on a copy of the project. Report the verdict as it is given, never a single measurement.`;

/** Serves on stdin and stdout. Disposing suspends the runs in progress, so that they can be resumed. */
export function serveMcp(options: McpOptions): AsyncDisposable {
  const stack = new AsyncDisposableStack();
  const session = stack.use(new McpSession(options));
  const calls = stack.use(new CallRegistry(options.callTimeoutMs));
  const handle = serveStdio(() => createServer(session, calls), {
    onerror: (error) => options.log(error.message),
  });
  stack.defer(() => handle.close());
  return stack;
}

function createServer(session: McpSession, calls: CallRegistry): McpServer {
  const server = new McpServer(
    { name: "evolve", version: readPackageVersion() },
    { instructions: `${INSTRUCTIONS}\n${session.describeAccess()}` },
  );
  for (const { name, description, input, effect, execute } of [
    ...TASK_TOOLS,
    ...STEERING_TOOLS,
    ...RESULT_TOOLS,
  ]) {
    const annotations = { readOnlyHint: effect === "none", destructiveHint: effect === "files" };
    server.registerTool(
      name,
      { description, annotations, inputSchema: toInputSchema(input) },
      (args, request) =>
        createResponse(calls.startCall((context) => execute(args, session, context), createWaiter(request))),
    );
  }
  server.registerTool(
    "wait_for_call",
    {
      description: 'Returns the result of a call that answered "Still in progress".',
      annotations: { readOnlyHint: true },
      inputSchema: toInputSchema(defineInput({ call: Type.Integer() })),
    },
    ({ call }, request) => createResponse(calls.waitForCall(call, createWaiter(request))),
  );
  return server;
}

/** Unlike the SDK's validator, `validateInput` names an unknown parameter and the nearest known one. */
function toInputSchema<Input extends TObject>(schema: Input): StandardSchemaWithJSON<Static<Input>> {
  return fromJsonSchema<Static<Input>>(schema, {
    getValidator:
      <Value>() =>
      (input: unknown) => {
        try {
          return { valid: true, data: validateInput(schema, input) as Value, errorMessage: undefined };
        } catch (error) {
          return { valid: false, data: undefined, errorMessage: getErrorMessage(error) };
        }
      },
  });
}

function createWaiter({ mcpReq: request }: ServerContext): Waiter {
  const progressToken = request._meta?.progressToken;
  let progress = 0;
  return {
    signal: request.signal,
    sendProgress(message) {
      if (progressToken === undefined) return;
      const params = { progressToken, progress: ++progress, message: sanitizeText(message) };
      // This fails only if the client has disconnected, which also ends the call.
      request.notify({ method: "notifications/progress", params }).catch(() => {});
    },
  };
}

function createResponse(result: Promise<string>): Promise<CallToolResult> {
  const toContent = (text: string): CallToolResult["content"] => [
    { type: "text", text: truncateMiddle(sanitizeText(text), MAX_RESPONSE_LENGTH) },
  ];
  return result.then(
    (text) => ({ content: toContent(text) }),
    (error) => ({ content: toContent(toParameterNames(getErrorMessage(error))), isError: true }),
  );
}
