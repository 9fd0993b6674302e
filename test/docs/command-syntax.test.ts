import { expect, test } from "vitest";
import { createProgram } from "../../src/cli/commands.js";
import { listCommands, listPages, readPage, removeCodeBlocks } from "./pages.js";

/** Prose may name a command or a flag without its arguments. */
const OMISSION_CODES = [
  "commander.missingArgument",
  "commander.optionMissingArgument",
  "commander.missingMandatoryOptionValue",
  "commander.help",
  "commander.helpDisplayed",
];

function disableActions(command) {
  command.exitOverride().configureOutput({ writeOut() {}, writeErr() {} });
  if (command.commands.length === 0) command.action(() => {});
  command.commands.forEach(disableActions);
  return command;
}

/** The parser's error for the `evolve` invocation in a shell line, or undefined if it is valid. */
function findSyntaxError(line) {
  const words = line.slice(line.search(/\bevolve /)).match(/(?:'[^']*'|"[^"]*"|[^\s;])+|;/g);
  const endIndex = words.findIndex((word) => /^[|&;<>]+$/.test(word));
  const args = words.slice(1, endIndex < 0 ? undefined : endIndex).map((word) => word.replace(/['"]/g, ""));
  try {
    disableActions(createProgram()).parse(args, { from: "user" });
  } catch (error) {
    return { line, code: error.code, message: error.message };
  }
}

test("an unknown flag and a missing argument are syntax errors", () => {
  expect(findSyntaxError("git diff | evolve submit --pach -").code).toBe("commander.unknownOption");
  expect(findSyntaxError("evolve release status | cat").code).toBe("commander.missingArgument");
});

test.each([...listPages(), "CHANGELOG.md"])("every evolve command in %s parses", (page) => {
  const text = readPage(page);
  const blockLines = listCommands(text)
    .map(({ command }) => command)
    .filter((command) => /^(?!docker |claude |codex )(.* )?evolve /.test(command));
  const inlineLines = [...removeCodeBlocks(text).matchAll(/`(evolve [^`]+)`/g)].map(([, line]) => line);
  expect(blockLines.map(findSyntaxError).filter(Boolean)).toEqual([]);
  expect(
    inlineLines.map(findSyntaxError).filter((error) => error && !OMISSION_CODES.includes(error.code)),
  ).toEqual([]);
});
