// Only the dashboard's bundle includes this module: highlight.js is a development dependency.
import type { LanguageFn } from "highlight.js";
import javascript from "highlight.js/lib/languages/javascript";
import python from "highlight.js/lib/languages/python";
import typescript from "highlight.js/lib/languages/typescript";
import type { SourceLanguage } from "./registry.js";

/** The dashboard shows any other language without highlighting. */
export const GRAMMARS: Partial<Record<SourceLanguage, LanguageFn>> = { javascript, python, typescript };
