import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  createControlPlaneRequest,
  createScriptRequest,
  createScriptScorecard,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();

describe.each(["puct", "openevolve"])("%s", (algorithm) => {
  test.each([
    ["python", "py"],
    ["javascript", "js"],
  ])("completes a control plane's %s search", async (language, extension) => {
    const { program } = TASKS[language];
    const { llm } = await startMockModel(
      [0.3, 0.2, "missing", 0.6].map((value) => formatFencedResponse(program(value))),
    );
    const search_id = `${algorithm}-${language}`;
    const scorecard = createScriptScorecard(createSplit(2, 3, 3));
    const { events, nodes, finished, getEvents } = await service.run(
      createControlPlaneRequest(
        createScriptRequest(language, { search_id, algorithm, scorecard, llm, expansions: 4 }),
      ),
    );

    expect(events[0]).toMatchObject({ algorithm, scorecardHash: "card-1", searchId: search_id });
    expect(nodes.map(({ score }) => score)).toEqual([0.3, 0.2, null, 0.6]);
    expect(getEvents("merged").map(({ category }) => category)).toEqual([
      undefined,
      "below-threshold",
      "candidate-failed",
      undefined,
    ]);
    expect(nodes[2].error).toMatch(new RegExp(`(Name|Reference)Error at candidate.${extension}:2`));
    expect(getEvents("cost").at(-1).tokens).toBe(60);
    expect(getEvents("inserted").length > 0).toBe(algorithm === "openevolve");
    expect(finished).toMatchObject({
      status: "succeeded",
      bestNodeIndex: 4,
      bestTestScore: 0.6,
      seedTestScore: 0.1,
    });
    for (const { codeHash, codeChars } of [...getEvents("seeded"), ...nodes]) {
      const hex = codeHash.slice("sha256:".length);
      const file = readFileSync(join(service.settings.candidateDir, search_id, `${hex}.${extension}`));
      expect([createHash("sha256").update(file).digest("hex"), file.length]).toEqual([hex, codeChars]);
    }
  });
});
