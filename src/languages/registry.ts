// The dashboard and the wire schemas import this module, so it has no imports.

/** All that the product knows about one language. To add a language, add an entry to `DEFINITIONS`. */
export interface LanguageDefinition {
  /** The name in prompts, as in "C++ program". Absent for plain text. */
  displayName?: string;
  /** Lowercase, with the dot. New files get the first. */
  extensions: readonly string[];
  /** Absent for plain text. */
  syntax?: LanguageSyntax;
  /**
   * The sandbox runtime that executes it, which also selects its tokenizer, parser and capability scan.
   * Without one it is not a value of `language`: an evaluator or a test command builds the file.
   */
  runtime?: "python" | "isolate";
  /** For a compiled language: the rules by which the tuner tokenizes it and keeps its literals' types. */
  dialect?: CompiledDialect;
  /** For the isolate runtime: the sucrase transforms that compile it to JavaScript. */
  transforms?: ("typescript" | "flow" | "jsx")[];
  /** For a repository's prompts: prints the version of its compiler or interpreter. */
  versionCommand?: string;
  /** For the probe: a program that throws when it is imported. */
  importErrorProgram?: string;
}

export type CompiledDialect = "c" | "rust" | "go" | "java";

/** How to find a program in a model's response. */
export interface LanguageSyntax {
  /** The accepted fence tags. They include the language's key, which prompts use as the tag. */
  tags: string[];
  /** The prefix of a line comment. */
  comment: string;
  /** Captures a name that is defined at the top level. */
  definition: RegExp;
  /** Matches a whole top-level import statement. Only for languages that allow one after other statements. */
  importStatement?: RegExp;
  /** Without this, only fenced code is recognized. */
  lines?: LinePatterns;
}

export interface LinePatterns {
  /** A top-level line that is unlikely to occur in prose. */
  statement: RegExp;
  /** A line that may precede the first statement. */
  preamble: RegExp;
}

const SCRIPT_DEFINITION =
  /^(?:export )?(?:default )?(?:async )?(?:(?:def|class|function\*?|const|let|var) ([\w$]+)|(\w+) ?=)/gm;
/** A type, or a function preceded by a keyword or its return type. */
const GENERIC_DEFINITION = /^(?=\w)[\w :<>,*&[\]]{0,120}?\b(?:(?:class|struct) (\w+)|(?<=[ *&:])(\w+)\()/gm;
const IMPORT_ERROR_MESSAGE = '"This candidate fails on import, to probe the scoring."';

const ECMASCRIPT = {
  runtime: "isolate",
  versionCommand: "printf 'Node.js ' && node --version",
  importErrorProgram: `throw new Error(${IMPORT_ERROR_MESSAGE});\n`,
  syntax: {
    tags: ["js", "jsx", "cjs", "mjs", "ts", "tsx", "cts", "mts", "javascript", "typescript", "node"],
    comment: "//",
    definition: SCRIPT_DEFINITION,
    importStatement: /^import\b[^;"'()]{0,2000}["'][^"'\n]+["'].*/gm,
    lines: {
      statement:
        /^(?:export (?:default|async|function|class|const|let|var|type|interface|enum|\{)|import (?:[{*"']|\w+(?:,| from| \{))|(?:async )?function[ *]+[\w$]+ ?[(<]|(?:class|interface|enum|type) \w+ ?(?:[{<=]|extends)|(?:const|let|var) (?:[[{]|[\w$]+ ?[=:;,]))/m,
      preamble: /^(?:\/[/*]|["']use )/m,
    },
  },
} satisfies Partial<LanguageDefinition>;

const DEFINITIONS = {
  python: {
    displayName: "Python",
    extensions: [".py"],
    runtime: "python",
    versionCommand: "python3 --version",
    importErrorProgram: `raise RuntimeError(${IMPORT_ERROR_MESSAGE})\n`,
    syntax: {
      tags: ["py", "py3", "python", "python3"],
      comment: "#",
      definition: SCRIPT_DEFINITION,
      importStatement: /^(?:from (?!__future__)[\w.]+ )?import (?:\([^()]{0,2000}\)|[\w*])[^;\\\n]*$/gm,
      lines: {
        statement:
          /^(?:(?:async )?def \w+ ?[([]|class \w+[(:[]|import [\w.]+(?:$|,| as | +#)|from [\w.]+ import |[A-Za-z_]\w*(?:: [\w.[\]]+)? ?= ?\S)/m,
        preamble: /^(?:#|@|r?"""|r?''')/m,
      },
    },
  },
  javascript: { ...ECMASCRIPT, displayName: "JavaScript", extensions: [".js", ".mjs", ".cjs"] },
  typescript: {
    ...ECMASCRIPT,
    displayName: "TypeScript",
    extensions: [".ts", ".mts", ".cts"],
    transforms: ["typescript"],
  },
  c: { ...defineFileLanguage("C", [".c", ".h"], "//", "c h cpp", "c"), versionCommand: "cc --version" },
  // A fence tag is read up to its first non-word character, so "c++" is "c".
  cpp: {
    ...defineFileLanguage(
      "C++",
      [".cpp", ".cc", ".cxx", ".hpp", ".hh", ".hxx"],
      "//",
      "cpp c cc cxx hpp",
      "c",
    ),
    versionCommand: "c++ --version",
  },
  cuda: defineFileLanguage("CUDA", [".cu", ".cuh"], "//", "cuda cu cpp c", "c"),
  fortran: defineFileLanguage("Fortran", [".f90"], "!", "fortran f90 fortran90 f95 f"),
  go: { ...defineFileLanguage("Go", [".go"], "//", "go golang", "go"), versionCommand: "go version" },
  java: { ...defineFileLanguage("Java", [".java"], "//", "java", "java"), versionCommand: "javac --version" },
  julia: defineFileLanguage("Julia", [".jl"], "#", "julia jl"),
  metal: defineFileLanguage("Metal", [".metal"], "//", "metal msl cpp c", "c"),
  r: defineFileLanguage("R", [".r"], "#", "r rscript"),
  rust: {
    ...defineFileLanguage("Rust", [".rs"], "//", "rust rs", "rust"),
    versionCommand: "rustc --version",
  },
  shell: defineFileLanguage("shell script", [".sh"], "#", "sh bash shell zsh"),
  sql: defineFileLanguage(
    "SQL",
    [".sql"],
    "--",
    "sql sqlite postgres postgresql pgsql plpgsql mysql tsql plsql",
  ),
  swift: defineFileLanguage("Swift", [".swift"], "//", "swift"),
  /** Prose, configuration, and any language without a definition. */
  text: { extensions: [".txt"] },
} satisfies Record<string, LanguageDefinition>;

/** Any language that a candidate may be written in. */
export type SourceLanguage = keyof typeof DEFINITIONS;

/** A value of a request's `language`: one that has a runtime. */
export type Language = {
  [Name in SourceLanguage]: (typeof DEFINITIONS)[Name] extends { runtime: string } ? Name : never;
}[SourceLanguage];

export const LANGUAGE_DEFINITIONS: Record<SourceLanguage, LanguageDefinition> & typeof DEFINITIONS =
  DEFINITIONS;

const SOURCE_LANGUAGES = Object.keys(DEFINITIONS) as SourceLanguage[];
export const LANGUAGES = SOURCE_LANGUAGES.filter(hasRuntime);

export function hasRuntime(language: SourceLanguage): language is Language {
  return LANGUAGE_DEFINITIONS[language].runtime !== undefined;
}

/** The extension of a new file, with the dot. */
export function getExtension(language: SourceLanguage): string {
  return LANGUAGE_DEFINITIONS[language].extensions[0]!;
}

/** The language of a file name or a bare extension, ignoring case. Returns "text" if it is unknown. */
export function detectLanguage(path: string): SourceLanguage {
  const extension = path.slice(path.lastIndexOf(".")).toLowerCase();
  return SOURCE_LANGUAGES.find((name) => LANGUAGE_DEFINITIONS[name].extensions.includes(extension)) ?? "text";
}

/** A language without a runtime. `tags` is space-separated. */
function defineFileLanguage(
  displayName: string,
  extensions: string[],
  comment: string,
  tags: string,
  dialect?: CompiledDialect,
): LanguageDefinition {
  return {
    displayName,
    extensions,
    dialect,
    syntax: { tags: tags.split(" "), comment, definition: GENERIC_DEFINITION },
  };
}
