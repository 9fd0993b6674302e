import {
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { getExtension, type Language } from "../../languages/registry.js";
import { TEMPLATES_DIRECTORY } from "../../util/paths.js";
import { formatCommandLine, toDisplayPath } from "../shell.js";
import { colorize } from "../terminal.js";

export interface InitFlags {
  mode: "script" | "dataset" | "tests" | "judge";
  language: Language;
}

export function initTask(location: string, { mode, language }: InitFlags): void {
  const directory = resolve(location);
  if (statSync(directory, { throwIfNoEntry: false })?.isFile())
    throw new Error(`${location} is not a directory.`);
  const templateDirectory = join(TEMPLATES_DIRECTORY, mode);
  if (!existsSync(join(templateDirectory, language)))
    throw new Error(`--mode ${mode} has no template for --language ${language}. Choose another language.`);
  // The files directly in a mode's directory are shared by all of its languages.
  const files = [
    ...readTemplateFiles(templateDirectory, false),
    ...readTemplateFiles(join(templateDirectory, language), true),
  ];
  const conflicts = files.filter(({ name }) => lstatSync(join(directory, name), { throwIfNoEntry: false }));
  if (conflicts.length > 0) {
    const names = conflicts.map(({ name }) => name).join(", ");
    throw new Error(
      `${toDisplayPath(directory)} already has ${names}, so nothing was written. Name another directory.`,
    );
  }
  for (const { name, text } of files) {
    const path = join(directory, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text.replaceAll("{{extension}}", getExtension(language).slice(1)), { flag: "wx" });
    console.log(`Created ${toDisplayPath(path)}`);
  }
  const [hint, flags] =
    mode === "judge"
      ? ["Next, with OPENAI_API_KEY set and your model's name:", ["--model", "NAME"]]
      : ["Next:", []];
  console.log(
    `\n${hint}\n  ${colorize("bold", formatCommandLine("run", toDisplayPath(directory), ...flags))}`,
  );
}

function readTemplateFiles(directory: string, recursive: boolean): { name: string; text: string }[] {
  return readdirSync(directory, { recursive, encoding: "utf8" })
    .filter((name) => statSync(join(directory, name)).isFile())
    .map((name) => ({ name, text: readFileSync(join(directory, name), "utf8") }));
}
