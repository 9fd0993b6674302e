import { once } from "node:events";
import { join } from "node:path";
import { ConnectionError } from "../../client/errors.js";
import { RunView } from "../../client/run-view.js";
import type { EventRecord } from "../../contract/events.js";
import { describeIsolation, UNSANDBOXED_DESCRIPTION } from "../../contract/isolation.js";
import { listEndpoints, parseRequest } from "../../contract/parse-request.js";
import type { Endpoint } from "../../contract/request.js";
import type { SearchRequest } from "../../contract/types.js";
import { getResultNode, isRunComplete } from "../../core/result-node.js";
import type { HttpServer } from "../../http/server.js";
import { formatFront } from "../../service/format-front.js";
import { formatMinimization } from "../../service/format-minimization.js";
import type { LocalService } from "../../service/local.js";
import { generateRunId } from "../../service/task-request.js";
import type { FindStoredRun, SearchTask } from "../../tasks/task.js";
import { addAbortHandler } from "../../util/async.js";
import { FatalRunError, getErrorMessage } from "../../util/errors.js";
import { escapeInvisibleJson } from "../../util/invisible-characters.js";
import { sanitizeText, toNdjson } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { listRedirectedOutputs, resolveOutputPath } from "../files.js";
import { formatCostWithBudget, formatTokens, formatVerificationLines, ScoreFormatter } from "../format.js";
import { toLocalError, withService } from "../service.js";
import { formatCommandLine, formatResumeHint, formatServerCommand, toDisplayPath } from "../shell.js";
import { assertWritableResult, writeBestFile, writeBestPatch } from "./best-file.js";

import { ProgressDisplay } from "./display.js";
import { loadLaunch, saveLaunch } from "./launch.js";
import { completeResumeCommand, findRequestedRun, findRunToResume, type RunArguments } from "./resume.js";
import { checkScoring, type RunFlags, type TaskSession, withTaskSession } from "./task-session.js";

/** How long a server has to finish a run after a stop request. */
const STOP_TIMEOUT_MS = 5000;
const BUDGET_FLAGS: Record<string, string> = {
  max_cents: "--max-cost",
  max_tokens: "--max-tokens",
  max_seconds: "--max-time",
};

export async function runSearchCommand(
  taskArgument: string | undefined,
  givenFlags: RunFlags,
): Promise<number> {
  if (!taskArgument && !givenFlags.resume)
    throw new Error("The task argument is required, except with --resume.");
  const command = givenFlags.resume
    ? await completeResumeCommand(taskArgument, givenFlags)
    : { location: taskArgument!, flags: givenFlags };
  const { location, flags } = command;
  const { resume } = flags;
  const findStoredRun: FindStoredRun = async (task) =>
    resume ? withService(flags, (service) => findRequestedRun(service, task, resume)) : undefined;
  const runInSession = async (session: TaskSession): Promise<number> => {
    const { service, interruptSignal } = session;
    if (!flags.ui || flags.server)
      return executeSearch(session, command, flags.ui ? flags.server : undefined);
    await using stack = new AsyncDisposableStack();
    const server = stack.adopt(await serveDashboard(service as LocalService, flags), (each) => each.close());
    if (server.tokenNotice) console.error(server.tokenNotice);
    const exitCode = await executeSearch(session, command, server.url);
    const output = flags.json ? process.stderr : process.stdout;
    if (output.isTTY && !interruptSignal.aborted) {
      output.write("\nThe dashboard is still being served. Ctrl-C ends it.\n");
      await once(interruptSignal, "abort");
    }
    return exitCode;
  };
  return withTaskSession(location, flags, runInSession, findStoredRun);
}

/** Without --port, a resume prefers the run's previous port, on which a page may still be open. */
async function serveDashboard(service: LocalService, { port, resume }: RunFlags): Promise<HttpServer> {
  const { serveOnLoopback } = await import("../../http/server.js");
  const launch = typeof resume === "string" ? loadLaunch(service.settings, resume) : undefined;
  return serveOnLoopback(service, port ?? launch?.dashboardPort).catch((error) => {
    if (port !== undefined || error.code !== "EADDRINUSE") throw error;
    return serveOnLoopback(service);
  });
}

async function executeSearch(
  session: TaskSession,
  { location, flags }: RunArguments,
  dashboardUrl: string | undefined,
): Promise<number> {
  const { service, task } = session;
  // With --json, stdout holds only the event records.
  const print = flags.json ? console.error : console.log;
  const previous = flags.resume ? await findRunToResume(session, flags.resume, flags) : undefined;
  const id = previous?.searchId ?? generateRunId(task);
  const outputFlag =
    flags.out ?? (flags.output && join(flags.output, "best", `best_program${task.extension}`));
  const outputPath = resolveOutputPath(service.settings, id, `best${task.extension}`, outputFlag);
  if (outputFlag) await assertWritableResult(session, outputPath, flags);
  // A run without stored inputs must exclude the same files as its first execution did.
  const logPaths = previous ? [] : listRedirectedOutputs();
  let request: SearchRequest = {
    ...session.buildRequest({
      engine: flags.engine ?? (previous?.engine as RunFlags["engine"]),
      expansions: flags.expansions ?? flags.iterations ?? previous?.expansionsPlanned,
      workers: flags.workers,
      targetScore: flags.targetScore,
      // A result that an earlier execution wrote into the task directory must stay out of the workspace too.
      outputs: [...new Set([...(previous?.taskFiles?.outputs ?? []), ...logPaths, outputPath])],
    }),
    search_id: id,
  };
  // Reject an invalid request before the probe spends time or a judge's tokens.
  const parsedRequest = parseRequest(request, "run").request;
  const endpoints = listEndpoints(parsedRequest);
  const isManual = request.options?.proposer === "none";
  if (!request.llm && !request.agents && !flags.tuner && !isManual)
    print("No model was named (--model), so the tuner searches the program's numbers.");
  if (!request.llm && (flags.geneLibrary || flags.genes))
    print("Genes guide only a model, so this run neither uses nor learns any.");
  const { listed = [], base, planner: filePlanner, judge: judgeName } = task.taskFileModels ?? {};
  const hasFileHost = [base, filePlanner?.base, ...listed.map((model) => model.base)].some(Boolean);
  if (task.models || previous || listed.length > 0 || hasFileHost || judgeName || filePlanner)
    for (const endpoint of endpoints) print(describeEndpoint(endpoint, hasFileHost && !flags.baseUrl));
  // Uploading now lets the probe and the run share one pass over the task's files.
  if ("url" in service) request = await service.uploadInputs(request, "run", session.interruptSignal);
  using _snapshot =
    task.isRepository && !("url" in service) ? (await service.getRunManager()).shareSnapshot(id) : undefined;
  if (flags.probe && !previous) await checkScoring(session, request);

  const scores = new ScoreFormatter(parsedRequest.score_metric);
  let display: ProgressDisplay | undefined;
  // Until the seed is scored, an edit of the user's files could become part of it.
  const inviteSubmissions = (): void => {
    if (!isManual) return;
    print(`It waits for candidates: ${formatCommandLine("submit", "FILE")}`);
    print(`To end it: ${formatCommandLine("stop")}`);
  };
  const onAccepted = (): void => {
    saveLaunch(service.settings, id, location, flags, task, dashboardUrl);
    print(`Run: ${id}`);
    if (previous?.candidates) inviteSubmissions();
    const tokenNote = service.settings.token ? "  (it asks for SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN)" : "";
    if (dashboardUrl) print(`Dashboard: ${getRunPageUrl(dashboardUrl, id)}${tokenNote}`);
    if (scores.minimizedMetric && flags.json)
      print(`Events give the negative of ${scores.minimizedMetric}, so that higher is better.`);
    if (!flags.json)
      display = new ProgressDisplay(
        request.expansions!,
        scores,
        previous?.lastSequence ?? 0,
        request.options?.max_cents,
      );
    if (request.llm || request.judge)
      void display?.pollModelActivity(async () => (await service.get(id)).modelActivity);
  };
  const view = new RunView({ totalsOnly: true });
  const bestHashes = new Set(previous?.resultNode && [previous.resultNode.codeHash]);
  try {
    for await (const batch of streamRun(session, request, flags.server, onAccepted)) {
      for (const record of batch) {
        view.applyRecord(record);
        if (view.best) bestHashes.add(view.best.codeHash);
        if (record.event.type === "seeded" && !previous?.candidates) inviteSubmissions();
        display?.handleRecord(record, view);
      }
      if (flags.json && !process.stdout.write(escapeInvisibleJson(toNdjson(batch))))
        await once(process.stdout, "drain", { signal: session.interruptSignal }).catch(() => {});
    }
  } finally {
    display?.close();
  }

  const { best, finished } = view;
  if (best) {
    print(`\n${describeScores(view, task, scores)}`);
    const minimalPatch = formatMinimization(finished!);
    if (minimalPatch) print(`Minimal patch:  ${minimalPatch}`);
    if (view.tokens > 0)
      print(`Cost:           ${describeCost(view, endpoints, request.options?.max_cents)}`);
    try {
      const result = getResultNode(view)!;
      if (finished?.verification?.verdict === "worse")
        print(`The result is worse than the seed, so ${toDisplayPath(outputPath)} was not written.`);
      else
        print(
          await (task.isRepository
            ? writeBestPatch(session, id, view.seed!.codeHash, result.codeHash, outputPath)
            : writeBestFile(session, request, result, bestHashes, outputPath)),
        );
    } catch (error) {
      if (!(error instanceof FatalRunError)) throw error;
      throw new FatalRunError(`${error.message} ${formatResumeHint(id)}`);
    }
  }
  const nextStep = describeNextStep(view, id, flags.server);
  if (nextStep) print(nextStep);
  if (task.isRepository && finished!.verification?.verdict === "improved")
    print(`To commit it: ${formatServerCommand(flags.server, "apply", id, "--branch", "NAME")}`);
  if (view.front.length > 0) print(`\n${formatFront(view)}`);
  if (view.front.some(({ nodeIndex }) => nodeIndex > 0))
    print(`To take a point: ${formatServerCommand(flags.server, "apply", id, "NODE")}`);
  if (finished!.verification?.verdict === "worse") return EXIT.failed;
  if (finished!.stopReason === "finish") return EXIT.ok;
  return { stopped: EXIT.interrupted, failed: EXIT.failed }[finished!.status as string] ?? EXIT.ok;
}

/** An interrupt suspends the run, and the stream continues to its final event. */
async function* streamRun(
  { service, interruptSignal }: TaskSession,
  request: SearchRequest,
  server: string | undefined,
  onAccepted: () => void,
): AsyncGenerator<EventRecord[]> {
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  const { signal } = controller;
  const search = service.search(request, { signal });
  let [isAccepted, isFinished] = [false, false];
  addAbortHandler(interruptSignal, () => {
    if (!isAccepted || isFinished) return abort();
    if (server) setTimeout(abort, STOP_TIMEOUT_MS).unref();
    service.stop(search.id, { reason: "interrupted", suspend: true, signal }).catch(abort);
  });
  try {
    for await (const batch of search.batches()) {
      if (!isAccepted) onAccepted();
      isAccepted = true;
      yield batch;
    }
  } catch (error) {
    if (!isAccepted || !server) throw error;
    const hint = `The run stops when the server detects the closed connection. ${formatResumeHint(search.id)}`;
    if (signal.aborted) console.error(`The server did not confirm the stop. ${hint}`);
    if (!(error instanceof ConnectionError)) throw error;
    throw new FatalRunError(`${getErrorMessage(toLocalError(error, server))}\n${hint}`);
  } finally {
    isFinished = true;
  }
}

function getRunPageUrl(dashboardUrl: string, id: string): string {
  return `${dashboardUrl}/#/runs/${id}`;
}

/** A config file chose the endpoint, so the user must see which host receives the calls and the key. */
function describeEndpoint({ model, url, token }: Endpoint, mayWithholdKey: boolean): string {
  const { origin, host } = new URL(url);
  const hint = mayWithholdKey ? ` If it needs yours, add --trust-host ${host}.` : "";
  return sanitizeText(`Model: ${model} at ${origin}, ${token ? "with a key." : `with no key.${hint}`}`);
}

function describeCost(
  { cents, tokens, estimatedTokens }: RunView,
  endpoints: Endpoint[],
  maxCents: number | undefined,
): string {
  const amounts = [formatCostWithBudget(cents, maxCents), formatTokens(tokens, estimatedTokens)]
    .filter(Boolean)
    .join(", ");
  const unpricedCount = endpoints.filter(({ price }) => !price).length;
  // A server may report the cost itself.
  const isComplete = unpricedCount === 0 || (cents > 0 && unpricedCount === endpoints.length);
  return isComplete ? amounts : `${amounts}  (a model has no known price; see --price)`;
}

function describeScores(view: RunView, task: SearchTask, scores: ScoreFormatter): string {
  const { seed, best } = view;
  const change = best?.nodeIndex === 0 ? "nothing beat the seed" : `seed → node ${best?.nodeIndex}`;
  const { isolation, verification, unsandboxed } = view.finished ?? {};
  // The verdict has the means of a noisy metric, which one measurement could contradict.
  const hasMeans = verification?.heldOut && verification.pairCount > 0 && !verification.deterministic;
  const scoreLines = [
    `Search score:   ${scores.formatChange(seed?.score, best?.score)}  (${change}; ${scores.description})`,
    `Held-out score: ${describeTestScore(view, task, scores)}${hasMeans ? "  (one noisy measurement)" : ""}`,
  ];
  return [
    ...(verification ? formatVerificationLines(verification, "Held-out score: ".length) : []),
    ...(!verification && best?.nodeIndex ? ["Verdict:        none, so the gain below is not verified"] : []),
    // The table of the front has the objectives' own values.
    ...(view.objectives.length > 0 ? [] : scoreLines),
    ...(isolation && isolation !== "stateless" ? [`Isolation:      ${describeIsolation(isolation)}`] : []),
    ...(unsandboxed ? [`Sandbox:        ${UNSANDBOXED_DESCRIPTION}`] : []),
  ].join("\n");
}

function describeTestScore(
  { finished }: RunView,
  { hasTestSplit, importer }: SearchTask,
  scores: ScoreFormatter,
): string {
  const { seedTestScore, bestTestScore, status, verification } = finished!;
  if (!hasTestSplit)
    return `nothing was held out, so the gain may not carry over to other cases (${importer ? "see --split" : "set split.test"})`;
  if ((bestTestScore ?? seedTestScore) !== undefined)
    return scores.formatChange(seedTestScore, bestTestScore);
  const reason =
    status === "stopped" || (status === "failed" && !verification)
      ? "the run ended early"
      : "see the warnings above";
  return `the held-out shards were not scored (${reason})`;
}

function describeNextStep(
  { best, finished, expansionCount, failureCount }: RunView,
  id: string,
  server: string | undefined,
): string | undefined {
  const { status, stopReason } = finished!;
  if (isRunComplete(finished!)) {
    if (!best?.nodeIndex) return undefined;
    return `What changed: ${server ? getRunPageUrl(server, id) : formatCommandLine("diff", id)}`;
  }
  if (status === "failed" && !best) return undefined;
  if (status === "failed" && stopReason === "max_iters")
    return "\nEvery expansion failed, so none is left to resume. Fix the cause above, and run it again.";
  const budgetHint =
    status === "budget_exhausted" ? `: raise ${BUDGET_FLAGS[stopReason] ?? "the budget"} first` : "";
  const failureNote =
    status === "budget_exhausted" && expansionCount > 0 && failureCount === expansionCount
      ? `\nEvery expansion failed (${failureCount} of ${expansionCount}). Fix the cause above before you resume.`
      : "";
  return `${failureNote}\nEnded early (${sanitizeText(stopReason)})${budgetHint}. ${formatResumeHint(id)}`;
}
