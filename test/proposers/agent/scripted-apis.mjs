// Serves Anthropic's and OpenAI's APIs on loopback while a command runs. It is started in a network namespace.
// Usage: node scripted-apis.mjs SHELL_COMMANDS_JSON COMMAND...
// The model calls the agent's shell tool with each of the shell commands, then answers.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { networkInterfaces } from "node:os";
import { json } from "node:stream/consumers";

if (Object.keys(networkInterfaces()).join() !== "lo")
  throw new Error("The namespace must have only loopback.");
const [commandsJson, program, ...args] = process.argv.slice(2);
const shellCommands = JSON.parse(commandsJson);
const ANSWER = "Done.\nLowered the cost.";

function listAnthropicEvents({ messages, model, tools }) {
  const index = JSON.stringify(messages).split('"tool_use"').length - 1;
  const command = tools?.length ? shellCommands[index] : undefined;
  const [block, delta] = command
    ? [
        { type: "tool_use", id: `toolu_${index}`, name: "Bash", input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify({ command }) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: ANSWER },
      ];
  const usage = { input_tokens: 1000, output_tokens: 1 };
  return [
    {
      type: "message_start",
      message: { id: `msg_${index}`, type: "message", role: "assistant", model, content: [], usage },
    },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    {
      type: "message_delta",
      delta: { stop_reason: command ? "tool_use" : "end_turn" },
      usage: { output_tokens: 100 },
    },
    { type: "message_stop" },
  ];
}

function listOpenAiEvents({ input }) {
  const index = input.filter(({ type }) => type === "function_call").length;
  const cmd = shellCommands[index];
  const item = cmd
    ? {
        type: "function_call",
        call_id: `call_${index}`,
        name: "exec_command",
        arguments: JSON.stringify({ cmd, yield_time_ms: 30_000 }),
      }
    : { type: "message", id: "msg", role: "assistant", content: [{ type: "output_text", text: ANSWER }] };
  const usage = { input_tokens: 1000, output_tokens: 100, total_tokens: 1100 };
  return [
    { type: "response.created", response: { id: `resp_${index}` } },
    ...(cmd
      ? []
      : [
          { type: "response.output_item.added", item: { ...item, content: [] } },
          { type: "response.output_text.delta", item_id: "msg", delta: ANSWER },
        ]),
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id: `resp_${index}`, usage } },
  ];
}

const server = createServer(async (request, response) => {
  const { method, url, headers } = request;
  // This status makes Codex fall back from WebSocket without retries.
  if (method !== "POST") return response.writeHead(426).end();
  const body = await json(request);
  if (!`${headers["x-api-key"]} ${headers.authorization}`.includes("dummy"))
    return response.writeHead(401).end();
  if (!body.stream) return response.writeHead(404).end();
  const events = url.includes("/messages") ? listAnthropicEvents(body) : listOpenAiEvents(body);
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
});
// It is also the machine's proxy, whose every tunnel leads back to it.
server.on("connect", (_request, socket) => {
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  server.emit("connection", socket);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const origin = `http://127.0.0.1:${server.address().port}`;
const baseUrl = process.env.PROXIED_BASE_URL ?? origin;
const env = {
  ...process.env,
  ...(baseUrl !== origin && { HTTPS_PROXY: origin }),
  ANTHROPIC_BASE_URL: baseUrl,
  OPENAI_BASE_URL: `${baseUrl}/v1`,
};
const [exitCode] = await once(spawn(program, args, { env, stdio: "inherit" }), "exit");
process.exit(exitCode ?? 1);
