import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../util/paths.js";
import { getProvider, type ProviderName } from "./providers/registry.js";

/** The build writes it; see scripts/model-catalog.ts. */
export const CATALOG_PATH = join(PACKAGE_ROOT, "dist/model-catalog.json");

/** Under the field names of a request's endpoint. */
export interface CatalogEntry {
  price?: { input: number; output: number; cache_read?: number; cache_write?: number };
  max_output_tokens?: number;
  context_tokens?: number;
}

/** By the catalog's provider id. */
export type ModelCatalog = Record<string, { origins: string[]; models: Record<string, CatalogEntry> }>;

/** The providers that make their own models, so that a model's name alone identifies its price. */
const MODEL_VENDORS = ["openai", "anthropic", "google"];
const OPEN_WEIGHT_MODEL = /gpt-oss|gemma/;
const SNAPSHOT_SUFFIX = /-20\d\d-?\d\d-?\d\d$/;

let catalog: ModelCatalog | undefined;

/** Returns what is known about the model at an endpoint. A self-hosted model is free. */
export function findCatalogEntry({
  url,
  model,
  api,
}: {
  url: string;
  model?: string;
  api?: ProviderName;
}): CatalogEntry | undefined {
  if (getProvider(api).isSelfHosted) return { price: { input: 0, output: 0 } };
  if (!model) return undefined;
  catalog ??= JSON.parse(readFileSync(CATALOG_PATH, "utf8")) as ModelCatalog;
  const origin = URL.parse(url)?.origin ?? "";
  const hostProviders =
    api === "azure" || api === "openrouter"
      ? [api]
      : Object.keys(catalog).filter((id) => catalog![id]!.origins.includes(origin));
  // An unknown host may be a proxy for any vendor, or may serve open weights at its own price.
  if (hostProviders.length === 0 && OPEN_WEIGHT_MODEL.test(model)) return undefined;
  const entries = (hostProviders.length > 0 ? hostProviders : MODEL_VENDORS).flatMap((provider) =>
    [model, model.replace(SNAPSHOT_SUFFIX, "")].flatMap((name) =>
      findProviderEntries(catalog!, provider, name),
    ),
  );
  return entries.find(({ price }) => price) ?? entries[0];
}

/** OpenRouter resells the vendors' models at their prices, and keeps listing older ones. */
function findProviderEntries(providers: ModelCatalog, provider: string, model: string): CatalogEntry[] {
  const getEntry = (id: string, name: string): CatalogEntry[] =>
    Object.hasOwn(providers[id]!.models, name) ? [providers[id]!.models[name]!] : [];
  if (!MODEL_VENDORS.includes(provider)) return getEntry(provider, model);
  const name = model.replace(new RegExp(`^(?:${provider}|models)/`), "");
  return [
    ...getEntry(provider, name),
    ...getEntry("openrouter", `${provider}/${name.replace(/(?<=-\d)-(?=\d$)/, ".")}`),
  ];
}
