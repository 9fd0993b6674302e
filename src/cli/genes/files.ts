import { statSync } from "node:fs";
import { Type } from "@sinclair/typebox";
import { Capsule, Gene } from "../../contract/genes.js";
import { validateInput } from "../../contract/validate.js";
import type { SuppliedGenes } from "../../genes/store.js";
import { readTextFile } from "../../tasks/read-text.js";
import { getErrorMessage } from "../../util/errors.js";

const MAX_FILE_BYTES = 64 * 2 ** 20;

const GeneFile = Type.Object({
  genes: Type.Array(Gene, { default: [] }),
  capsules: Type.Array(Capsule, { default: [] }),
});

/** Each file contains `{genes, capsules}`, one gene or capsule, or a list of those. */
export function readGeneFiles(paths: string[]): Required<SuppliedGenes> {
  const files = paths.map((path) => {
    if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) > MAX_FILE_BYTES)
      throw new Error(`${path} is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB.`);
    const text = readTextFile(path);
    try {
      return validateInput(GeneFile, normalizeGeneFile(JSON.parse(text)));
    } catch (error) {
      throw new Error(`${path}: ${getErrorMessage(error)}`);
    }
  });
  return { genes: files.flatMap(({ genes }) => genes), capsules: files.flatMap(({ capsules }) => capsules) };
}

function normalizeGeneFile(content: unknown): unknown {
  const hasKey = (value: unknown, key: string): boolean => Object.hasOwn(Object(value), key);
  if (!Array.isArray(content) && !hasKey(content, "id")) {
    if (hasKey(content, "genes") || hasKey(content, "capsules")) return content;
    throw new Error("it contains neither genes nor capsules.");
  }
  const items = [content].flat();
  const isCapsule = (item: unknown): boolean => ["trigger", "gene", "genes"].some((key) => hasKey(item, key));
  return { genes: items.filter((item) => !isCapsule(item)), capsules: items.filter(isCapsule) };
}
