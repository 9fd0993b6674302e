import type { ModelCallConfig } from "../config/run-config.js";
import type { Endpoint } from "../contract/request.js";
import type { ChatMessage } from "../core/model.js";
import type { ModelProvider, ParameterFallback, ProviderRequest } from "./providers/provider.js";

/** Distinguishes an unsupported parameter from an out-of-range value, which the user must fix. */
const UNSUPPORTED_PARAMETER =
  /unsupported|not support|n't support|unknown|unrecognized|deprecated|not (?:permitted|allowed)|does not match/i;
const EFFORT_FIELD = /effort|thinking[_ ]?level/i;

const DISABLE_STREAMING: ParameterFallback = {
  errorPattern: /\bstream(?:ing)?\b/i,
  warning: "rejects streaming, so calls are unstreamed",
};

/** An endpoint with neither field is the control plane's proxy, whose request format is fixed. */
export function isControlPlaneProxy({ model, api }: Endpoint): boolean {
  return !model && !api;
}

/** Builds an endpoint's request bodies, without the parameters that its server has rejected. */
export class RequestForm {
  readonly #parameters: Pick<ProviderRequest, "model" | "temperature" | "thinking" | "effort">;
  readonly #fallbacks: ParameterFallback[];
  readonly #activeFallbacks = new Set<ParameterFallback>();
  readonly #requestsStreaming: boolean;

  constructor(
    private readonly provider: ModelProvider,
    { temperature, thinking, thinkingEffort }: ModelCallConfig,
    endpoint: Endpoint,
  ) {
    const { model, reasoning_effort: effort } = endpoint;
    this.#parameters = {
      model,
      temperature,
      thinking: effort || thinking === "auto" ? undefined : thinking,
      effort: effort ?? (thinking === "enabled" ? thinkingEffort : undefined),
    };
    this.#fallbacks = isControlPlaneProxy(endpoint) ? [] : [...provider.fallbacks, DISABLE_STREAMING];
    this.#requestsStreaming = endpoint.stream ?? !isControlPlaneProxy(endpoint);
  }

  get isStreamed(): boolean {
    return this.#requestsStreaming && !this.#activeFallbacks.has(DISABLE_STREAMING);
  }

  buildBody(messages: ChatMessage[], maxOutputTokens: number): string {
    const request = { ...this.#parameters, messages, maxOutputTokens, isStreamed: this.isStreamed };
    return JSON.stringify(this.provider.buildRequest(request, this.#activeFallbacks));
  }

  /** Returns the effort if `errorMessage` rejects its value. Omitting the parameter might turn reasoning off. */
  findRejectedEffort(errorMessage: string): string | undefined {
    const { effort } = this.#parameters;
    if (!effort || !EFFORT_FIELD.test(errorMessage)) return undefined;
    const valuePattern = new RegExp(`\\b${effort}\\b|(?:invalid|unsupported) value|supported values`, "i");
    return valuePattern.test(errorMessage) ? effort : undefined;
  }

  /** Activates the fallback of each parameter that `errorMessage` reports as unsupported. Returns their warnings. */
  activateFallbacks(errorMessage: string, messages: ChatMessage[]): string[] {
    if (!UNSUPPORTED_PARAMETER.test(errorMessage)) return [];
    return this.#fallbacks
      .filter(({ errorPattern }) => errorPattern.test(errorMessage))
      .flatMap((fallback) => {
        const previousBody = this.buildBody(messages, 1);
        this.#activeFallbacks.add(fallback);
        return this.buildBody(messages, 1) === previousBody ? [] : fallback.warning;
      });
  }
}
