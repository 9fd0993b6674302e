import { createRequire } from "node:module";
import { FatalRunError, getErrorMessage } from "../util/errors.js";
import { LANGUAGE_DEFINITIONS, type SourceLanguage } from "./registry.js";

const require = createRequire(import.meta.url);

/** Applies the language's `transforms`, preserving line numbers. Throws a `SyntaxError` on invalid source. */
export function compileToJavaScript(source: string, language: SourceLanguage): string {
  const { transforms } = LANGUAGE_DEFINITIONS[language];
  return transforms
    ? loadSucrase().transform(source, { transforms, disableESTransforms: true }).code
    : source;
}

/** Loaded on first use, since it would add to the startup time of every process. */
function loadSucrase(): typeof import("sucrase") {
  try {
    return require("sucrase");
  } catch (error) {
    throw new FatalRunError(`sucrase can't be loaded: ${getErrorMessage(error)}`);
  }
}
