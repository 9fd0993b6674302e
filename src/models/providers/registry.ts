// The wire formats follow the npm packages openai 7.83.0, @anthropic-ai/sdk 1.25.0, @google/genai 3.12.0 and
// @openrouter/sdk 1.5.286. Those don't give the wording of errors, so that is recognized by keywords.
import { anthropicMessages } from "./anthropic-messages.js";
import { createChatFormat } from "./chat-completions.js";
import { geminiContent } from "./gemini-content.js";
import { openAiResponses } from "./openai-responses.js";
import { buildBearerHeaders, type ModelProvider, type ProviderRequest } from "./provider.js";

/** This version takes the key as a bearer token, and has no `temperature`. */
const ANTHROPIC_VERSION = "2026-10-21";

const CHAT_ROUTES = {
  getRootPath: (path: string) => path.replace(/\/chat\/completions$/, ""),
  getCompletionPath: () => "/chat/completions",
  keyCheckPath: "/models",
  requiresModelName: true,
  buildHeaders: buildBearerHeaders,
};

const OPENAI_ACCOUNT = {
  displayName: "OpenAI",
  defaultBaseUrl: "https://api.openai.com/v1",
  // OpenEvolve's users set OPENAI_API_BASE, and their key must not be sent to the default URL.
  baseUrlVariables: ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
  apiKeyVariables: ["OPENAI_API_KEY"],
  headersVariable: "OPENAI_CUSTOM_HEADERS",
};

const SELF_HOSTED_ROUTES = {
  ...CHAT_ROUTES,
  isSelfHosted: true,
  getRootPath: (path: string) => CHAT_ROUTES.getRootPath(path) || "/v1",
};

function buildEffortField({ thinking, effort }: Pick<ProviderRequest, "thinking" | "effort">): object {
  return { reasoning_effort: thinking === "disabled" ? "none" : effort };
}

/** vLLM and llama.cpp pass the switch to the model's chat template. */
const CHAT_TEMPLATE_FORMAT = createChatFormat({
  buildReasoningFields({ thinking, effort }) {
    if (thinking === "disabled" || effort === "none")
      return { chat_template_kwargs: { enable_thinking: false } };
    return {
      chat_template_kwargs: (thinking ?? effort) && { enable_thinking: true },
      reasoning_effort: effort,
    };
  },
});

/**
 * By the value of `llm.api`, of `--api`, and of the prefix in `--model provider/name`.
 * Every entry point imports this, so providers contain no I/O.
 */
const PROVIDERS = {
  /** Also any other OpenAI-compatible server, and the control plane's proxy. */
  openai: {
    ...OPENAI_ACCOUNT,
    ...CHAT_ROUTES,
    ...createChatFormat({
      buildReasoningFields: ({ thinking, effort }) => ({
        thinking: thinking && { type: thinking },
        reasoning_effort: effort,
      }),
    }),
    requiresModelName: false,
  },
  "openai-responses": {
    ...OPENAI_ACCOUNT,
    ...CHAT_ROUTES,
    ...openAiResponses,
    getRootPath: (path) => path.replace(/\/responses$/, ""),
    getCompletionPath: () => "/responses",
  },
  anthropic: {
    ...anthropicMessages,
    displayName: "Anthropic",
    defaultBaseUrl: "https://api.anthropic.com",
    baseUrlVariables: ["ANTHROPIC_BASE_URL"],
    apiKeyVariables: ["ANTHROPIC_API_KEY"],
    headersVariable: "ANTHROPIC_CUSTOM_HEADERS",
    getRootPath: (path) => path.replace(/(?:\/v1(?:\/messages)?)?$/, "/v1"),
    getCompletionPath: () => "/messages",
    keyCheckPath: "/models",
    requiresModelName: true,
    buildHeaders: (token) => ({ ...buildBearerHeaders(token), "anthropic-version": ANTHROPIC_VERSION }),
  },
  gemini: {
    ...geminiContent,
    displayName: "Gemini",
    defaultBaseUrl: "https://generativelanguage.googleapis.com",
    baseUrlVariables: ["GOOGLE_GEMINI_BASE_URL"],
    apiKeyVariables: ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    // v1beta also serves the preview models.
    getRootPath: (path) => (/\/v1\w*$/.test(path) ? path : `${path}/v1beta`),
    getCompletionPath: (model) =>
      `/models/${encodeURIComponent(model.replace(/^models\//, ""))}:generateContent`,
    keyCheckPath: "/models",
    requiresModelName: false,
    buildHeaders: (token): Record<string, string> => (token ? { "x-goog-api-key": token } : {}),
  },
  azure: {
    ...CHAT_ROUTES,
    ...createChatFormat({
      outputLimitField: "max_completion_tokens",
      buildReasoningFields: buildEffortField,
    }),
    displayName: "Azure OpenAI",
    defaultBaseUrl: undefined,
    baseUrlVariables: ["AZURE_OPENAI_ENDPOINT"],
    apiKeyVariables: ["AZURE_OPENAI_API_KEY"],
    // A deployment's URL, which has its own api-version, is kept.
    getRootPath: (path) => CHAT_ROUTES.getRootPath(path).replace(/^(?:\/openai)?$|\/openai$/, "/openai/v1"),
    buildHeaders: (token): Record<string, string> => (token ? { "api-key": token } : {}),
  },
  openrouter: {
    ...CHAT_ROUTES,
    ...createChatFormat({
      buildReasoningFields: ({ thinking, effort }) => ({
        reasoning: effort ? { effort } : thinking && { enabled: thinking === "enabled" },
      }),
    }),
    displayName: "OpenRouter",
    defaultBaseUrl: "https://openrouter.ai/api/v1",
    baseUrlVariables: ["OPENROUTER_BASE_URL"],
    apiKeyVariables: ["OPENROUTER_API_KEY"],
    // Its list of models is public.
    keyCheckPath: "/key",
  },
  vllm: {
    ...SELF_HOSTED_ROUTES,
    ...CHAT_TEMPLATE_FORMAT,
    displayName: "vLLM",
    defaultBaseUrl: "http://127.0.0.1:8000",
    baseUrlVariables: ["VLLM_BASE_URL"],
    apiKeyVariables: ["VLLM_API_KEY"],
    requiresModelName: false,
  },
  "llama.cpp": {
    ...SELF_HOSTED_ROUTES,
    ...CHAT_TEMPLATE_FORMAT,
    displayName: "llama.cpp",
    defaultBaseUrl: "http://127.0.0.1:8080",
    baseUrlVariables: ["LLAMA_BASE_URL"],
    apiKeyVariables: ["LLAMA_API_KEY"],
    requiresModelName: false,
  },
  ollama: {
    ...SELF_HOSTED_ROUTES,
    ...createChatFormat({ buildReasoningFields: buildEffortField }),
    displayName: "Ollama",
    defaultBaseUrl: "http://127.0.0.1:11434",
    baseUrlVariables: ["OLLAMA_HOST"],
    apiKeyVariables: ["OLLAMA_API_KEY"],
  },
} satisfies Record<string, ModelProvider>;

export type ProviderName = keyof typeof PROVIDERS;
export const PROVIDER_NAMES = Object.keys(PROVIDERS) as ProviderName[];
const DEFAULT_PROVIDER: ProviderName = "openai";

export function getProvider(name: ProviderName = DEFAULT_PROVIDER): ModelProvider {
  return PROVIDERS[name];
}
