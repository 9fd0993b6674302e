import { realpathSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { keepDataOutsideRepository } from "../../config/data-directory.js";
import { parseRequest } from "../../contract/parse-request.js";
import type { Verdict } from "../../contract/verification.js";
import type { VerifyInput } from "../../core/service.js";
import { listServiceDirectories } from "../../service/directories.js";
import {
  checkOutCommit,
  copyUntrackedFiles,
  readChangedFiles,
  resolveCommit,
  toCheckoutPath,
} from "../../service/patch/revisions.js";
import { createEditableMatcher } from "../../service/verify.js";
import { isRepositoryTask } from "../../tasks/repository.js";
import { findTaskFile } from "../../tasks/task.js";
import { truncateMiddle } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { createProcessTempDirectory } from "../files.js";
import { formatVerificationLines } from "../format.js";
import { readSettingsWithPermissions } from "../permissions.js";
import { printJson, readInput } from "../terminal.js";
import { type TaskFlags, withTaskSession } from "./task-session.js";

const EXIT_CODES: Record<Verdict, number> = {
  improved: EXIT.ok,
  worse: EXIT.failed,
  inconclusive: EXIT.held,
};

interface VerifyFlags extends TaskFlags {
  patch?: string;
  file?: string;
  rev?: string;
  base?: string;
  json?: boolean;
}

export async function runVerifyCommand(location: string, flags: VerifyFlags): Promise<number> {
  const givenChange = await readGivenChange(flags);
  const realLocation = realpathSync(location);
  const directory = statSync(realLocation).isDirectory() ? realLocation : dirname(realLocation);
  const base = flags.base ?? (givenChange || flags.rev ? undefined : "HEAD");
  const from = base === undefined ? undefined : resolveCommit(directory, base, "--base");
  const to = flags.rev === undefined ? undefined : resolveCommit(directory, flags.rev, "--rev");
  // The task's definition, tests and benchmark come from the base too, so that the change can't alter them.
  const checkout =
    from === undefined ? undefined : checkOutCommit(directory, from, createProcessTempDirectory());
  const isRepository = checkout && isRepositoryTask(findTaskFile(location, flags).source?.file, flags);
  if (isRepository) keepDataOutsideRepository(directory);
  // A local snapshot reads ignored files, which can be large, from the working tree itself.
  const workingTree = isRepository && !flags.server ? directory : undefined;
  const excludedPaths = listServiceDirectories(readSettingsWithPermissions(flags));
  const untrackedPaths = checkout
    ? copyUntrackedFiles(directory, checkout, { includesIgnored: !workingTree, excludedPaths })
    : [];
  const toBasePath = (path: string): string => toCheckoutPath(path, checkout);
  const { evaluator, config } = flags;
  // Nothing is proposed, so `tuner` avoids requiring a proposer's API key.
  const taskFlags = {
    ...flags,
    tuner: true,
    evaluator: evaluator && toBasePath(evaluator),
    config: config && toBasePath(config),
  };
  return withTaskSession(
    toBasePath(location),
    taskFlags,
    async ({ service, buildRequest, interruptSignal }) => {
      const request = buildRequest();
      const isEditable = createEditableMatcher(parseRequest(request, "probe").request);
      const change = givenChange ?? { files: readChangedFiles(directory, { from, to }, isEditable) };
      // An untracked source belongs to a change, never to the base.
      if (isRepository)
        for (const path of untrackedPaths.filter(isEditable)) rmSync(join(toBasePath(directory), path));
      const options = { signal: interruptSignal, workingTree };
      const verification = await service.verify({ request, ...change }, options);
      const untrackedList = truncateMiddle(
        untrackedPaths.filter((path) => !isEditable(path)).join(", "),
        500,
      );
      if (untrackedList)
        verification.notes.push(`Both sides were measured with these untracked files: ${untrackedList}.`);
      if (flags.json) printJson(verification);
      else console.log(formatVerificationLines(verification).join("\n"));
      return EXIT_CODES[verification.verdict];
    },
  );
}

async function readGivenChange({
  patch,
  file,
}: VerifyFlags): Promise<Omit<VerifyInput, "request"> | undefined> {
  if (patch !== undefined) return { patch: await readInput(patch) };
  return file === undefined ? undefined : { code: await readInput(file) };
}
