import type { ModelProposerConfig } from "../../config/run-config.js";
import { type Candidate, getSource } from "../../core/candidate.js";
import type { PromptContext } from "../../core/domain.js";
import type { ChatMessage } from "../../core/model.js";
import type { ProposalContext } from "../../core/proposer.js";
import { formatCodeBlock } from "../../util/text.js";
import { type FileView, formatFiles, formatRequestedFiles, READ_INSTRUCTION } from "./file-view.js";
import { formatHints, type PromptSection } from "./prompt.js";
import { findRegions } from "./regions.js";
import { buildSystemPrompt } from "./system-prompt.js";

/** Sources beyond this length are shown on request, even if the context has room: every call pays for them. */
const MAX_SOURCES_LENGTH = 120_000;
const MAX_CONTEXT_FILES_LENGTH = 40_000;
/** The shares of a prompt's length that context files, and files that the model requested, may take. */
const [CONTEXT_FILES_SHARE, REQUESTED_FILES_SHARE] = [0.25, 0.7];
/** The sections' length is rounded up to a multiple of this, so that it rarely changes which sources are shown. */
const SECTIONS_LENGTH_STEP = 4000;

const FORMAT_INSTRUCTIONS = { edit: "Answer with edits.", rewrite: "Answer with a rewrite." };
const REGION_INSTRUCTION =
  "Only the text between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END may change. Keep the marker lines.";

export type ResponseFormat = keyof typeof FORMAT_INSTRUCTIONS;

interface PromptRequest {
  candidate: Candidate;
  /** The last one states the goal. */
  sections: PromptSection[];
  /** Absent for a call that writes no candidate. */
  responseFormat?: ResponseFormat;
  /** The characters of all messages that the model's context holds. */
  maxLength: number;
  /** The arguments of the model's READ lines so far. */
  readRequests?: string[];
  allowsReads?: boolean;
}

export interface Prompt {
  messages: ChatMessage[];
  /** The sources that are not shown in full. */
  omittedPaths: ReadonlySet<string>;
  offersReads: boolean;
  /** Whether a lower `maxLength` could shorten it. */
  isFitted: boolean;
}

/** Assembles a call's messages, with what changes least first, so that providers can cache their prefix. */
export class MessageBuilder {
  /** By the length limit of the context files, and whether a candidate is requested. */
  readonly #systemMessages = new Map<string, { content: string; omitsFiles: boolean }>();
  #runtimeVersion: Promise<string | undefined> | undefined;

  constructor(
    private readonly config: ModelProposerConfig,
    private readonly promptContext: PromptContext,
  ) {}

  async buildPrompt(request: PromptRequest, context: ProposalContext, signal: AbortSignal): Promise<Prompt> {
    const { candidate, sections, responseFormat, maxLength, readRequests = [], allowsReads } = request;
    const { repository, contextFiles } = this.promptContext;
    const system = await this.#getSystemMessage(request, context, signal);
    const details = [...sections.slice(0, -1), formatHints(context)].filter(Boolean).join("\n\n");
    const detailsLength = Math.ceil((details.length + 1000) / SECTIONS_LENGTH_STEP) * SECTIONS_LENGTH_STEP;
    const availableLength = maxLength - system.content.length - detailsLength;
    const requested =
      readRequests.length > 0
        ? formatRequestedFiles(
            readRequests,
            { ...contextFiles, ...(repository && candidate.files) },
            availableLength * REQUESTED_FILES_SHARE,
          )
        : undefined;
    const sourcesLength = Math.min(MAX_SOURCES_LENGTH, availableLength - (requested?.text.length ?? 0));
    const { text, omittedPaths } = repository
      ? this.#formatSources(candidate, sourcesLength, details, context)
      : this.#formatSingleSource(getSource(candidate));
    const offersReads = Boolean(allowsReads) && (omittedPaths.size > 0 || system.omitsFiles);
    for (const path of requested?.wholePaths ?? []) omittedPaths.delete(path);

    const prefix = `# Current version\n${text}\n`;
    const parts = [
      details,
      requested && `# Files that you requested\n${requested.text}`,
      offersReads && READ_INSTRUCTION,
      !repository && this.#describeLengthLimit(getSource(candidate)),
      [sections.at(-1), responseFormat && this.#getFormatInstruction(responseFormat)]
        .filter(Boolean)
        .join(" "),
    ];
    return {
      messages: [
        { role: "system", content: system.content },
        {
          role: "user",
          content: prefix + parts.filter(Boolean).join("\n\n"),
          cachedPrefixLength: prefix.length,
        },
      ],
      omittedPaths,
      offersReads,
      isFitted: Boolean(repository ?? contextFiles),
    };
  }

  async #getSystemMessage(
    { responseFormat, maxLength }: PromptRequest,
    { isolationMode }: ProposalContext,
    signal: AbortSignal,
  ): Promise<{ content: string; omitsFiles: boolean }> {
    const { config, promptContext } = this;
    this.#runtimeVersion ??= promptContext.getRuntimeVersion?.(signal);
    const runtimeVersion = await this.#runtimeVersion;
    const contextLength = Math.min(MAX_CONTEXT_FILES_LENGTH, maxLength * CONTEXT_FILES_SHARE);
    const requestsCandidate = responseFormat !== undefined;
    return this.#systemMessages.getOrInsertComputed(`${contextLength} ${requestsCandidate}`, () => {
      const { text, omittedPaths } = formatFiles(promptContext.contextFiles ?? {}, contextLength, (path) =>
        Number(mentionsFile(config.statement ?? "", path)),
      );
      const inputs = { runtimeVersion, isolationMode, contextText: text, requestsCandidate };
      return { content: buildSystemPrompt(config, promptContext, inputs), omitsFiles: omittedPaths.size > 0 };
    });
  }

  /** The source is the message's first fenced block. */
  #formatSingleSource(source: string): FileView {
    const instruction = findRegions(source).length > 0 ? `\n${REGION_INSTRUCTION}` : "";
    return {
      text: formatCodeBlock(source, this.promptContext.language) + instruction,
      omittedPaths: new Set(),
    };
  }

  /** Prefers the files that `details` (errors, a profile, hints) or the statement mention, and those that changed. */
  #formatSources(
    { files }: Candidate,
    maxLength: number,
    details: string,
    context: ProposalContext,
  ): FileView {
    const seedFiles = context.getProgram(0).candidate.files;
    const isChanged = (path: string): number => Number(files[path] !== seedFiles[path]);
    const getPriority = (path: string): number =>
      2 * Number(mentionsFile(details, path)) +
      2 * isChanged(path) +
      Number(mentionsFile(this.config.statement ?? "", path));
    const view = formatFiles(files, maxLength, getPriority, isChanged);
    const hasRegions = Object.values(files).some((source) => findRegions(source).length > 0);
    return {
      ...view,
      text: `${view.text}\n${hasRegions ? `\nIn a file with markers: ${REGION_INSTRUCTION}\n` : ""}`,
    };
  }

  #describeLengthLimit({ length }: string): PromptSection {
    const { maxCodeLength } = this.config;
    return length * 2 > maxCodeLength && `It has ${length} characters, and the limit is ${maxCodeLength}.`;
  }

  #getFormatInstruction(responseFormat: ResponseFormat): string {
    return this.promptContext.repository && responseFormat === "rewrite"
      ? "Answer with the whole text of each file that you change."
      : FORMAT_INSTRUCTIONS[responseFormat];
  }
}

/** Whether `text` has `path`, or its file name without a directory. */
function mentionsFile(text: string, path: string): boolean {
  const name = path.slice(path.lastIndexOf("/") + 1);
  return (
    text.includes(name) && (text.includes(path) || new RegExp(`(?<![\\w/])${RegExp.escape(name)}`).test(text))
  );
}
