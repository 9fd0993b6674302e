import type { LocalService } from "../../service/local.js";
import { formatPredictions, type PredictOptions } from "../../service/predict.js";
import { findRun } from "../service.js";
import { printError } from "../terminal.js";

const STANDARD_OUTPUT = "-";

export async function writePredictions(
  service: LocalService,
  file: string,
  idPrefix: string | undefined,
  flags: PredictOptions & { out: string },
): Promise<void> {
  const { searchId } = await findRun(service, idPrefix);
  const out = flags.out === STANDARD_OUTPUT ? undefined : flags.out;
  const predictions = await service.predict(searchId, file, { ...flags, out });
  const { nodeIndex, trainingRowCount, rows, description, warning } = predictions;
  if (warning) printError(`warn: ${warning}`);
  printError(
    `Node ${nodeIndex} of ${searchId}, trained on ${trainingRowCount} rows, predicted ${description} for ${rows.length} rows.`,
  );
  process.stdout.write(out === undefined ? formatPredictions(predictions) : `${out}\n`);
}
