// Responses in each provider's wire format, after the types of its official SDK.

const CHUNK_LENGTH = 7;
const splitText = (text) => text.match(new RegExp(`.{1,${CHUNK_LENGTH}}`, "gsu")) ?? [];

/** Each reports 100 input tokens and `outputTokens`, and has reasoning that is not part of `text`. */
export const WIRE_FORMATS = {
  chat: {
    createBody: (text, outputTokens = 20) => ({
      choices: [{ message: { content: text, reasoning_content: "Hmm" }, finish_reason: "stop" }],
      usage: { prompt_tokens: 100, completion_tokens: outputTokens, total_tokens: 100 + outputTokens },
    }),
    createEvents: (text, outputTokens = 20) => [
      { choices: [{ delta: { role: "assistant", content: null, reasoning_content: "Hmm" } }], usage: null },
      ...splitText(text).map((content) => ({ choices: [{ delta: { content }, finish_reason: null }] })),
      { choices: [{ delta: {}, finish_reason: "stop" }], usage: null },
      { choices: [], usage: WIRE_FORMATS.chat.createBody(text, outputTokens).usage },
      "[DONE]",
    ],
    overloadEvent: {
      choices: [{ delta: { content: "" }, finish_reason: "error" }],
      error: { code: 503, message: "Overloaded" },
    },
  },
  responses: {
    createBody: (text, outputTokens = 20) => ({
      status: "completed",
      error: null,
      output: [
        { type: "reasoning", content: [{ type: "reasoning_text", text: "Hmm" }] },
        { type: "message", content: [{ type: "output_text", text }] },
      ],
      usage: { input_tokens: 100, output_tokens: outputTokens, total_tokens: 100 + outputTokens },
    }),
    createEvents: (text, outputTokens = 20) => [
      { type: "response.created", response: { status: "in_progress", output: [], usage: null } },
      { type: "response.reasoning_summary_text.delta", delta: "Hmm" },
      ...splitText(text).map((delta) => ({ type: "response.output_text.delta", delta })),
      { type: "response.output_text.done", text },
      { type: "response.completed", response: WIRE_FORMATS.responses.createBody(text, outputTokens) },
    ],
    overloadEvent: { type: "error", code: "rate_limit_exceeded", message: "Overloaded", param: null },
  },
  anthropic: {
    createBody: (text, outputTokens = 20) => ({
      content: [
        { type: "thinking", thinking: "Hmm" },
        { type: "text", text },
      ],
      stop_reason: "end_turn",
      usage: { input_tokens: 60, cache_read_input_tokens: 40, output_tokens: outputTokens },
    }),
    createEvents: (text, outputTokens = 20) => [
      {
        type: "message_start",
        message: {
          content: [],
          stop_reason: null,
          usage: { input_tokens: 60, cache_read_input_tokens: 40, output_tokens: 1 },
        },
      },
      { type: "ping" },
      { type: "content_block_delta", delta: { type: "thinking_delta", thinking: "Hmm" } },
      { type: "content_block_start", content_block: { type: "text", text: "" } },
      ...splitText(text).map((text) => ({
        type: "content_block_delta",
        delta: { type: "text_delta", text },
      })),
      {
        type: "message_delta",
        delta: { stop_reason: "end_turn" },
        usage: { input_tokens: null, output_tokens: outputTokens },
      },
      { type: "message_stop" },
    ],
    overloadEvent: { type: "error", error: { type: "overloaded_error", message: "Overloaded" } },
  },
  gemini: {
    createBody: (text, outputTokens = 20) => ({
      candidates: [{ content: { parts: [{ text: "Hmm", thought: true }, { text }] }, finishReason: "STOP" }],
      usageMetadata: {
        promptTokenCount: 100,
        candidatesTokenCount: outputTokens - 1,
        thoughtsTokenCount: 1,
        totalTokenCount: 100 + outputTokens,
      },
    }),
    createEvents: (text, outputTokens = 20) => [
      ...splitText(text).map((text) => ({
        candidates: [{ content: { parts: [{ text }] } }],
        usageMetadata: { promptTokenCount: 100, totalTokenCount: 100 },
      })),
      WIRE_FORMATS.gemini.createBody("", outputTokens),
    ],
    overloadEvent: { error: { code: 503, message: "Overloaded", status: "UNAVAILABLE" } },
  },
};

export function formatServerSentEvent(event) {
  const name = event.type ? `event: ${event.type}\r\n` : "";
  return `${name}data: ${typeof event === "string" ? event : JSON.stringify(event)}\r\n\r\n`;
}

/** A scripted response that streams `events`, then ends it, drops the connection or stalls. */
export function streamEvents(events, ending: "end" | "drop" | "stall" = "end") {
  return {
    send(response) {
      response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
      response.write(`: keep-alive\n\n${events.map(formatServerSentEvent).join("")}`, () => {
        if (ending === "end") response.end();
        if (ending === "drop") response.destroy();
      });
    },
  };
}
