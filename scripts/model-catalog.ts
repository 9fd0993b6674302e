// Extracts prices and token limits from pi-ai, whose own dependencies are too large to install with this package.
import { writeFileSync } from "node:fs";
import { getBuiltinModels, getBuiltinProviders } from "@earendil-works/pi-ai/providers/all";
import { CATALOG_PATH, type CatalogEntry, type ModelCatalog } from "../src/models/catalog.js";

export function writeModelCatalog(): void {
  const catalog: ModelCatalog = {};
  for (const provider of getBuiltinProviders()) {
    const models = getBuiltinModels(provider);
    const entries = models.map(({ id, cost, maxTokens, contextWindow }): [string, CatalogEntry] => {
      const { input, output, cacheRead, cacheWrite } = cost;
      // A price of 0 also stands for a subscription, or for a router whose price varies.
      const hasPrice = output > 0 || id.endsWith(":free");
      const price = {
        input,
        output,
        cache_read: cacheRead || undefined,
        cache_write: cacheWrite || undefined,
      };
      return [
        id,
        {
          price: hasPrice ? price : undefined,
          max_output_tokens: maxTokens || undefined,
          context_tokens: contextWindow || undefined,
        },
      ];
    });
    const origins = new Set(models.flatMap(({ baseUrl }) => URL.parse(baseUrl)?.origin ?? []));
    catalog[provider] = { origins: [...origins], models: Object.fromEntries(entries) };
  }
  writeFileSync(CATALOG_PATH, JSON.stringify(catalog));
}
