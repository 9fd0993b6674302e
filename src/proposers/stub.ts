import type { Proposer } from "../core/proposer.js";
import { getStubProposal } from "../domains/stub.js";

/** The proposer of a dry run. Only the stub domain can score its candidates. */
export const stubProposer: Proposer = { propose: async ({ iteration }) => getStubProposal(iteration) };
