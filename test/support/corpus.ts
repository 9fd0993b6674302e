import { formatFencedResponse } from "./scripted-model.js";
import { startMockModel } from "./service.js";

/** Runs each entry of `sources` as one expansion of a serial search. `by` maps the keys to their nodes. */
export async function evaluateCandidates(service, request, sources) {
  const names = Object.keys(sources);
  const { llm, requests } = await startMockModel(names.map((name) => formatFencedResponse(sources[name])));
  const options = { repair_attempts: 0, edit: "rewrite", ...request.options };
  const stream = await service.run({ ...request, options, llm, expansions: names.length });
  if (stream.nodes.length !== names.length) throw new Error(stream.log);
  return {
    ...stream,
    requests,
    by: Object.fromEntries(names.map((name, index) => [name, stream.nodes[index]])),
  };
}

/** The score of each node, or the first line of its error. */
export function getOutcomes({ by }) {
  return Object.fromEntries(
    Object.entries(by).map(([name, { score, error }]) => [name, score ?? error.split("\n")[0]]),
  );
}
