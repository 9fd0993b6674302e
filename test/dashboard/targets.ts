import { runTransaction } from "../../src/releases/targets/ledger.js";
import { TargetStore } from "../../src/releases/targets/target-store.js";
import { sha256 } from "../../src/util/hash.js";

/** A target written straight to its ledger, since a real promotion for each generation would take minutes. */
export async function createTargetWithGenerations(service, name, count) {
  const directory = new TargetStore(service.settings).getDirectory(name);
  const programs = Array.from({ length: count }, (_, number) => `export const number = ${number};\n`);
  await directory.create();
  await Promise.all(programs.map((program) => directory.saveSource(program)));
  await runTransaction(directory, Date.now, ({ record }) => {
    for (const [generation, program] of programs.entries()) {
      const generationFields = {
        source: sha256(program),
        origin: { searchId: "run", nodeIndex: generation },
      };
      const heldOut = { candidate: generation, current: generation - 1 };
      const replay = { noWorse: 10, needed: 7, failed: 0, shards: Array(10).fill(heldOut) };
      const evidence = { against: generation - 1, heldOutUse: generation, heldOut, replay, findings: [] };
      const probation = { hours: 24, uses: 5, maxFailureRate: 0.2 };
      const terms = { hash: "terms", parts: {}, inputs: "", language: "javascript" };
      record(
        generation === 0
          ? { type: "created", ...generationFields, terms }
          : { type: "promoted", ...generationFields, generation, evidence, probation },
      );
    }
  });
}
